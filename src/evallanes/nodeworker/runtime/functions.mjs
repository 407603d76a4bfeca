// Imports a user's function from an ES module or a CommonJS module, in JavaScript or TypeScript.

import { existsSync } from "node:fs";
import { flushCompileCache, registerHooks } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const EXTENSIONS = [".ts", ".js", ".mts", ".mjs"];
const RESOLUTION_ERRORS = ["ERR_MODULE_NOT_FOUND", "ERR_UNSUPPORTED_DIR_IMPORT", "MODULE_NOT_FOUND"];

// Projects that are written for tsc or a bundler import "./tools.js" or "./tools" for tools.ts, which Node.js rejects.
registerHooks({
  resolve(specifier, context, resolveNext) {
    try {
      return resolveNext(specifier, context);
    } catch (error) {
      if (!specifier.startsWith(".") || !RESOLUTION_ERRORS.includes(error.code)) throw error;
      const alternative = [
        specifier.replace(/\.([cm]?)js$/, ".$1ts"),
        ...["", "/index"].flatMap((suffix) => EXTENSIONS.map((extension) => specifier + suffix + extension)),
      ].find((path) => path !== specifier && existsSync(new URL(path, context.parentURL)));
      if (!alternative) throw error;
      return resolveNext(alternative, context);
    }
  },
});

/** Return `{ fn, owner, path }` for `target`, `file:name` or `file`. The file is in `directory` or the project root. */
export async function loadFunction(target, directory) {
  const [, file, name = "default"] = /^(.*?)(?::([^:/]+))?$/.exec(target);
  const path = [directory, process.cwd()].map((base) => resolve(base, file)).find(existsSync);
  if (!path) throw new Error(`Cannot find module '${file}'`);
  const namespace = await import(pathToFileURL(path));
  flushCompileCache(); // Node.js writes it at exit, but a worker is killed.
  // The default export of a CommonJS module is its `module.exports`, whose names Node.js cannot always detect.
  for (const exports of [namespace, namespace.default]) {
    let [owner, fn] = [undefined, exports];
    for (const key of name.split(".")) [owner, fn] = [fn, fn?.[key]];
    if (typeof fn === "function") return { fn, owner, path };
  }
  throw new TypeError(`${file} exports no function named '${name}'`);
}
