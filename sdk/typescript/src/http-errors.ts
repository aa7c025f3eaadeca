/** Turns failed connections and unexpected responses into errors with a cause and a remedy. */

import { invalid, MeshnodeError, UnavailableError } from "./errors.js";
import type { Settings } from "./settings.js";

export interface Answer {
  status: number;
  /** Undefined if the body is no JSON object. */
  json: Record<string, unknown> | undefined;
}

export function isFromNode({ json }: Answer): boolean {
  return typeof json?.error === "string" && typeof json.code === "string";
}

/** The error for an unexpected response, from the node, a proxy or some other server. */
export function refusal({ url, key }: Settings, answer: Answer): MeshnodeError {
  const { status, json } = answer;
  if (isFromNode(answer)) {
    const text = String(json?.error).replaceAll(key, "[the key]");
    if (status === 429 || json?.code === "unavailable") return new UnavailableError(text);
    return new MeshnodeError(
      status === 401 || status === 403 ? "denied" : String(json?.code),
      text,
    );
  }
  if (status >= 300 && status < 400) {
    return invalid(
      `${url} answers with a redirect (HTTP ${status}), and a key is never sent on. Set` +
        " MESHNODE_URL to the node's final address.",
    );
  }
  if (status === 413) {
    const text = `A proxy before ${url} finds the request too large. Raise its limit.`;
    return new MeshnodeError("too_large", text);
  }
  if (status >= 500 || status === 408 || status === 429) {
    return new UnavailableError(
      `${url} answers HTTP ${status}. Check that the node behind it is running.`,
    );
  }
  return invalid(
    `${url} does not answer as a node does (HTTP ${status}). Set MESHNODE_URL to the address` +
      " under [http] in the node's config.toml.",
  );
}

/** For a failed connection. A wrong setting gives the code "invalid", which ends waits. */
export function unreachable({ url, tls }: Settings, fault: unknown, sent: boolean): MeshnodeError {
  const { code = "", message } = fault as NodeJS.ErrnoException;
  if (!sent && /CERT|SIGNATURE/.test(code)) {
    return invalid(
      `The certificate of ${url} is not trusted: ${message}. Use a name that it holds, and set` +
        " MESHNODE_CA_FILE to the certificate that signed it.",
    );
  }
  if (!sent && (code === "EPROTO" || code === "ERR_SSL_WRONG_VERSION_NUMBER")) {
    return invalid(`${url} does not speak TLS. Use http://, or give it a certificate.`);
  }
  if (!sent) {
    return new UnavailableError(
      `The node at ${url} cannot be reached (${code || message}). Check MESHNODE_URL, and that` +
        " the node is running.",
    );
  }
  if (code === "ETIMEDOUT") {
    return new UnavailableError(`The node at ${url} does not answer. See its node.log.`);
  }
  const setting = tls
    ? "it wants a client certificate, set MESHNODE_CLIENT_CERT and MESHNODE_CLIENT_KEY"
    : "it serves TLS, use https://";
  return new UnavailableError(
    `The connection to the node at ${url} was lost. See its node.log. If ${setting}.`,
  );
}
