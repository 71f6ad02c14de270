// A loader for the Node releases that do not yet recognise an ES module in a .js file by its syntax.

export function load(url, context, next) {
  const own = url.endsWith(".js") && !url.includes("/node_modules/");
  return next(url, own ? { ...context, format: "module" } : context);
}
