/** No source files import each other in a circle, not even for types alone. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

const SOURCE = fileURLToPath(new URL("../src", import.meta.url));

/** Covers `import`, `import type`, `export ... from` and `import()`. */
function importsOf(file: string): string[] {
  const text = readFileSync(join(SOURCE, file), "utf8");
  const found = text.matchAll(/\b(?:from|import)\s*\(?\s*["'](\.[^"']*)\.js["']/g);
  return [...found].map(([, path]) => join(dirname(file), `${path}.ts`));
}

test("no files import each other in a circle", () => {
  const checked = new Set<string>();
  const visit = (file: string, path: string[]) => {
    assert.ok(!path.includes(file), `An import circle: ${[...path, file].join(" -> ")}`);
    if (checked.has(file)) return;
    for (const imported of importsOf(file)) visit(imported, [...path, file]);
    checked.add(file);
  };
  for (const file of readdirSync(SOURCE, { recursive: true, encoding: "utf8" })) {
    if (file.endsWith(".ts")) visit(file, []);
  }
  assert.ok(importsOf("index.ts").includes("client.ts"));
});
