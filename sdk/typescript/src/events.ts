/** Parses server-sent events. */

export interface ServerEvent {
  id: string | undefined;
  data: string;
}

const EVENT_CHARS = 64 * 1024;

/** Skips comments, and an event that is incomplete when the stream ends. */
export async function* eventsOf(chunks: AsyncIterable<string>): AsyncGenerator<ServerEvent> {
  let unfinished = "";
  let event: ServerEvent = { id: undefined, data: "" };
  for await (const chunk of chunks) {
    const lines = (unfinished + chunk).split(/\r?\n/);
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("id:")) event.id = line.slice(3).trim();
      if (line.startsWith("data:")) event.data += line.slice(5);
      if (line) continue;
      if (event.data) yield event;
      event = { id: undefined, data: "" };
    }
    if (unfinished.length + event.data.length > EVENT_CHARS) {
      throw new RangeError("an event is longer than any wake");
    }
  }
}
