export { Client } from "./client.js";
export { MeshnodeError, OutcomeUnknownError, UnavailableError } from "./errors.js";
export type { ErrorCode } from "./errors.js";
export type { InterestClient } from "./interests.js";
export type { ListenOptions, WakeListener } from "./listener.js";
export type { MemoryClient } from "./memory.js";
export type * from "./options.js";
export type * from "./results.js";
