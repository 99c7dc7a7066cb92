// Builds the runtime that bundles carry, from the sources in js/. It is kept in git, since `convert` needs no Node.
// Usage: node scripts/build-runtime.js [FOLDER]
import { copyFileSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { minify } from "terser";

const sources = fileURLToPath(new URL("../js/", import.meta.url));
const folder = process.argv[2] ?? fileURLToPath(new URL("../gpuconv/runtime/js/", import.meta.url));
mkdirSync(folder, { recursive: true });
for (const name of readdirSync(folder)) if (name.startsWith("gpuconv")) rmSync(join(folder, name));

const LICENSES = "gpuconv-licenses.txt";
const licenses = [];

// Each gpuconv*.js is a file that a page may load. It takes in what it imports, so that it is one request.
for (const name of readdirSync(sources).filter((each) => each.startsWith("gpuconv"))) {
  if (name.endsWith(".d.ts")) {
    copyFileSync(join(sources, name), join(folder, name));
    continue;
  }
  const { outputFiles, metafile } = await build({ entryPoints: [join(sources, name)], bundle: true, format: "esm", external: ["./gpuconv*"], write: false, metafile: true });
  const { code } = await minify(outputFiles[0].text, { module: true, ecma: 2020, compress: { passes: 2 } });
  const libraries = Object.keys(metafile.inputs).flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []).map(describe);
  licenses.push(...libraries.map(({ title, text }) => `${title}, in ${name}\n\n${text.trim()}\n`));
  writeFileSync(join(folder, name), `${libraries.map(({ title }) => `/*! Holds ${title}; see ${LICENSES} */\n`).join("")}${code}\n`);
}
writeFileSync(join(folder, LICENSES), licenses.join("\n\n"));

/** @param {string} library Its folder. */
function describe(library) {
  const { name, version, license } = JSON.parse(readFileSync(join(library, "package.json"), "utf8"));
  return { title: `${name} ${version} (${license})`, text: readFileSync(join(library, "LICENSE"), "utf8") };
}
