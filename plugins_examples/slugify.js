// A whole plugin in one file. It needs no account and no grant. Try: lulu call slugify title="Crème Brûlée!"

// Latin letters only: in other scripts, a mark can make a different letter.
const ACCENTS = /(?<=\p{Script=Latin})\p{Mark}+/gu;
const APOSTROPHES = /['’]/g;
const WORDS = /[\p{Letter}\p{Number}][\p{Letter}\p{Number}\p{Mark}]*/gu;

export default {
  name: "slugify",
  description: "Turn a title into a slug for a URL or a file name.",
  read_only: true,
  input_schema: {
    type: "object",
    properties: {
      title: { type: "string", description: "The text to convert." },
      separator: { type: "string", enum: ["-", "_"], default: "-", description: "What goes between words." },
    },
    required: ["title"],
    additionalProperties: false,
  },

  execute({ title, separator = "-" }) {
    const plain = title.normalize("NFKD").toLowerCase().replace(ACCENTS, "").replace(APOSTROPHES, "");
    const words = plain.normalize("NFC").match(WORDS);
    if (!words) throw new Error("The title needs at least one letter or digit.");
    return words.join(separator);
  },
};
