// Unsent mail. It outlasts a change of view, a reload and a new login, but not its tab or a logout.
//
// A draft keeps one dedupe key until it is sent, so that sending it again makes no second message.

const tooLarge = new Map();

export const forgetLargeDrafts = () => tooLarge.clear();

export function mintKey() {
  const random = crypto.getRandomValues(new Uint8Array(12));
  const hex = (value, digits) => value.toString(16).padStart(digits, "0");
  return `${hex(Date.now(), 12)}-${Array.from(random, (byte) => hex(byte, 2)).join("")}`;
}

export function draftOf(agent, subject) {
  const name = `meshnode.draft ${agent} ${subject}`;
  const discard = () => {
    tooLarge.delete(name);
    sessionStorage.removeItem(name);
  };
  return {
    discard,
    load: () => tooLarge.get(name) ?? JSON.parse(sessionStorage.getItem(name)),
    save(fields) {
      discard();
      try {
        sessionStorage.setItem(name, JSON.stringify(fields));
      } catch {
        tooLarge.set(name, fields);
      }
    },
  };
}
