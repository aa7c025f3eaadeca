/** A client's options, completed from the environment and checked. No error quotes the key. */

import { readFileSync } from "node:fs";
import { createSecureContext, type SecureContext } from "node:tls";

import { invalid } from "./errors.js";
import type { ClientOptions } from "./options.js";

export interface Settings {
  /** Without /api/v1, and safe to print. */
  url: string;
  key: string;
  agentId: string;
  quorum: number | undefined;
  /** Only for https. */
  tls: SecureContext | undefined;
}

export function settingsOf(options: ClientOptions): Settings {
  const url = checkedUrl(options.url ?? setting("MESHNODE_URL"));
  const key = (options.apiKey ?? setting("MESHNODE_API_KEY")).trim();
  const agentId = (options.agentId ?? setting("MESHNODE_AGENT")).trim();
  if (!key) {
    throw invalid(
      `The node at ${url} needs an API key. Make one on its host with \`meshnode agents token` +
        " --agent-id ID`, and set MESHNODE_API_KEY or give `apiKey`.",
    );
  }
  if (!/^[!-~]{1,1024}$/.test(key)) {
    throw invalid(
      "The API key has a space, a line break or another character that no key has. Use exactly" +
        " what `meshnode agents token` printed.",
    );
  }
  if (!/^[\w:@./-]{0,128}$/.test(agentId)) {
    throw invalid("That is no agent id. Use up to 128 letters, digits and any of _:@./-");
  }
  const tls = url.startsWith("https:") ? secureContext(options.tls) : undefined;
  return { url, key, agentId, quorum: quorum(), tls };
}

function setting(name: string): string {
  return process.env[name]?.trim() ?? "";
}

function checkedUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  let fault = text.trim() ? "is no http:// or https:// URL" : "is missing";
  if (url?.protocol === "http:" || url?.protocol === "https:") {
    if (!(url.username || url.password || url.search || url.hash)) {
      return url.origin + url.pathname.replace(/(\/+api\/v1)?\/*$/, "");
    }
    fault = "has a user name, a query or a fragment";
  }
  throw invalid(
    `The node's URL ${fault}. Set MESHNODE_URL, or give \`url\`, in this form:` +
      " https://node.example:9078",
  );
}

function quorum(): number | undefined {
  const text = setting("MESHNODE_QUORUM");
  if (text && !(/^\d{1,4}$/.test(text) && Number(text))) {
    throw invalid("MESHNODE_QUORUM is no number of nodes. Set it to 1 or more, or unset it.");
  }
  return text ? Number(text) : undefined;
}

function secureContext(given: ClientOptions["tls"]): SecureContext {
  const ca = given?.ca ?? fileIn("MESHNODE_CA_FILE");
  const cert = given?.cert ?? fileIn("MESHNODE_CLIENT_CERT");
  const key = given?.key ?? fileIn("MESHNODE_CLIENT_KEY") ?? cert;
  if (key && !cert) {
    throw invalid("There is a client key, but no certificate. Set MESHNODE_CLIENT_CERT too.");
  }
  try {
    return createSecureContext({ ca, cert, key });
  } catch {
    throw invalid(
      "The client certificate cannot be used. Set MESHNODE_CLIENT_CERT and MESHNODE_CLIENT_KEY to" +
        " the PEM files of a certificate and of its key, which must have no passphrase.",
    );
  }
}

function fileIn(name: string): string | undefined {
  const path = setting(name);
  try {
    return path ? readFileSync(path, "utf8") : undefined;
  } catch (fault) {
    const why = (fault as NodeJS.ErrnoException).code;
    throw invalid(`${name}, ${path}, cannot be read (${why}). Name a PEM file.`);
  }
}
