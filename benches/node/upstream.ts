// The node that a fork follows. It counts requests, adds latency, holds back blocks, and answers
// from ready bytes, so that no fork is charged for the work of the node behind it.

import assert from "node:assert/strict";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { toHex } from "viem";
import { listen, urlOf } from "./nodes";
import type { Answer, Call } from "./rpc";

type Request = Call & { id: unknown };
export type Source = (call: Call) => Promise<Answer>;

const MOST_WARM_UPS = 5;
const LATE_MS = 100;

/** An answer's JSON after its opening brace. */
const bytesOf = (answer: Answer) => Buffer.from(JSON.stringify(answer).slice(1));

export class Upstream {
  url = "";
  head = 0;
  latencyMs = 0;
  /** Each element of a batch counts. */
  requests = 0;
  /** A method whose answers come late. */
  late?: string;
  /** A method that it says it lacks. */
  lacking?: string;
  private misses = 0;
  private readonly ready = new Map<string, Promise<Buffer>>();

  private constructor(private readonly source: Source) {}

  static async start(source: Source): Promise<Upstream> {
    const upstream = new Upstream(source);
    const server = createServer({ keepAliveTimeout: 0 }, upstream.serve.bind(upstream));
    server.on("connection", (socket) => socket.unref()).unref();
    upstream.url = urlOf(await listen(server));
    return upstream;
  }

  /** The first run in which every answer was ready. Those before it are the warm-up. */
  static async warm<T>(upstreams: Upstream[], run: () => Promise<T>): Promise<T> {
    const misses = () => upstreams.reduce((sum, upstream) => sum + upstream.misses, 0);
    for (let pass = 0; pass < MOST_WARM_UPS; pass++) {
      const before = misses();
      const result = await run();
      if (misses() === before) return result;
    }
    assert.fail("every run asks upstream something new");
  }

  private serve(request: IncomingMessage, response: ServerResponse) {
    const chunks: Buffer[] = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", async () => {
      const delay = this.latencyMs > 0 && sleep(this.latencyMs);
      const parts = await this.reply(JSON.parse(Buffer.concat(chunks).toString()));
      await delay;
      const length = parts.reduce((sum, part) => sum + part.length, 0);
      response.writeHead(200, { "content-type": "application/json", "content-length": length });
      response.cork();
      for (const part of parts) response.write(part);
      response.end();
    });
  }

  private async reply(asked: Request | Request[]): Promise<Buffer[]> {
    if (Array.isArray(asked)) {
      const replies = await Promise.all(asked.map((one) => this.reply(one)));
      const parts = replies.flatMap((reply, at) => [Buffer.from(at ? "," : "["), ...reply]);
      return [...parts, Buffer.from("]")];
    }
    this.requests++;
    if (asked.method === this.late) await sleep(LATE_MS);
    const opening = `{"jsonrpc":"2.0","id":${JSON.stringify(asked.id)},`;
    return [Buffer.from(opening), await this.answer(asked)];
  }

  private answer({ method, params = [] }: Call): Buffer | Promise<Buffer> {
    if (method === "eth_blockNumber") return bytesOf({ result: toHex(this.head) });
    if (method === this.lacking) return bytesOf({ error: { code: -32601, message: "not found" } });
    if (/ByNumber|BlockReceipts/.test(method) && Number(params[0]) > this.head) {
      return bytesOf({ result: null });
    }
    const key = JSON.stringify([method, params]);
    let bytes = this.ready.get(key);
    if (!bytes) {
      this.misses++;
      bytes = this.source({ method, params }).then(bytesOf);
      this.ready.set(key, bytes);
    }
    return bytes;
  }
}
