export type ErrorCode =
  | "invalid"
  | "too_large"
  | "not_found"
  | "conflict"
  | "stale"
  | "denied"
  | "storage"
  | "unavailable"
  | "outcome_unknown"
  | (string & {});

/** Anything that a node refuses or fails to do. `code` is stable; the text is for people. */
export class MeshnodeError extends Error {
  override readonly name: string = "MeshnodeError";

  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}

/** The node cannot be reached. Trying again later is safe. */
export class UnavailableError extends MeshnodeError {
  override readonly name = "UnavailableError";

  constructor(message: string) {
    super("unavailable", message);
  }
}

/** The write may or may not be stored. Repeating it with the same dedupe keys is safe. */
export class OutcomeUnknownError extends MeshnodeError {
  override readonly name = "OutcomeUnknownError";
  /** Set if the call wrote a message or a single memory. */
  readonly dedupeKey: string | undefined;

  constructor(
    cause: unknown,
    /** One for each message or memory of the call, in order. An edit or a delete has none. */
    readonly dedupeKeys: readonly string[],
  ) {
    const key = dedupeKeys.length === 1 ? dedupeKeys[0] : undefined;
    const why = cause instanceof Error ? cause.message : String(cause);
    const remedy = dedupeKeys.length
      ? `It is safe to send it again with ${key ? `this dedupe key: ${key}` : "its dedupeKeys."}`
      : "It is safe to try again.";
    super("outcome_unknown", `It is unknown whether it was stored. ${why}\n${remedy}`);
    this.cause = cause;
    this.dedupeKey = key;
  }
}

export function invalid(message: string): MeshnodeError {
  return new MeshnodeError("invalid", message);
}
