// A resolve hook: a package that is not beside the plugin is looked for in the folder that Lulu installed for it.

let parentURL;

export function initialize(folder) {
  parentURL = folder;
}

export async function resolve(specifier, context, next) {
  const original = { ...context };
  if (/^[.\/#]|^\w+:/.test(specifier) || context.parentURL?.startsWith(parentURL)) return next(specifier, context);
  try {
    return await next(specifier, { ...context, parentURL });
  } catch {
    return next(specifier, original); // For an error that names the plugin's file.
  }
}
