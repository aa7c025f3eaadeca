// Calls to the node. The secret is in sessionStorage, since a cookie would reach other ports too.

const SECRET = "meshnode.session";
const PATIENCE_MS = 30_000;

export class Failure extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** Gets an `ended` event, whose detail says why, when the node no longer knows the session. */
export const session = new EventTarget();

export const hasSession = () => sessionStorage.getItem(SECRET) !== null;

export async function logIn(code) {
  const answer = await exchange("login", code, { method: "POST" });
  // The session that this one replaces would otherwise live on, with no tab to end it.
  if (hasSession()) await exchange("logout", secret(), { method: "POST" }).catch(() => {});
  sessionStorage.setItem(SECRET, answer.session);
}

/** The tab forgets the session and its drafts, even if the node cannot be told. */
export async function logOut() {
  const ending = secret();
  sessionStorage.clear();
  await exchange("logout", ending, { method: "POST" });
}

export function get(path, query = {}, patienceMs = PATIENCE_MS) {
  const given = Object.entries(query).filter(([, value]) => value);
  return call(`${path}?${new URLSearchParams(given)}`, {}, patienceMs);
}

export function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return call(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** Runs loads that supersede each other, so that a slow answer never replaces a later one. */
export function latest() {
  let turn = 0;
  return async (loading, onAnswer, onFailure) => {
    const mine = ++turn;
    await loading.then(
      (answer) => mine === turn && onAnswer(answer),
      (failure) => mine === turn && onFailure(failure),
    );
  };
}

const secret = () => sessionStorage.getItem(SECRET);

async function call(path, options, patienceMs) {
  const used = secret();
  try {
    return await exchange(path, used, options, patienceMs);
  } catch (failure) {
    if (failure.code === "unauthenticated" && used && used === secret()) {
      sessionStorage.removeItem(SECRET);
      session.dispatchEvent(new CustomEvent("ended", { detail: failure.message }));
    }
    throw failure;
  }
}

async function exchange(path, bearer, options, patienceMs = PATIENCE_MS) {
  let response, answer;
  try {
    response = await fetch(`data/${path}`, {
      ...options,
      headers: { ...options.headers, Authorization: `Bearer ${bearer}` },
      signal: AbortSignal.timeout(patienceMs),
    });
    answer = await response.json();
  } catch {
    throw new Failure("The node does not answer.", "unreachable");
  }
  if (!response.ok) throw new Failure(answer.error, answer.code);
  return answer;
}
