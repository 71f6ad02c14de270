"""A Slack plugin in the published plugin format: a folder, `fetch`, and a token that it never declares."""

MANIFEST = {"name": "slack", "version": "0.1.0", "author": "Me", "permissions": ["network:slack.com"]}
INDEX = """
export default {
  name: "send_slack_message",
  description: "Post to a channel",
  input_schema: {
    type: "object",
    properties: { channel: { type: "string" }, message: { type: "string" } },
    required: ["channel", "message"],
  },
  async execute({ channel, message }, config) {
    const response = await fetch("https://slack.com/api/chat.postMessage", {
      method: "POST",
      headers: { Authorization: `Bearer ${process.env.SLACK_TOKEN}`, "Content-Type": "application/json" },
      body: JSON.stringify({ channel, text: message }),
    });
    const answer = await response.json();
    return answer.ok ? "Sent." : `Not sent: ${JSON.stringify(answer)}`;
  },
};
"""


def save(lab, index=INDEX):
    lab.save("plugin-slack/lulu-plugin.json", MANIFEST)
    lab.save("plugin-slack/index.js", index)
