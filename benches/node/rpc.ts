// A JSON-RPC client that adds as little as it can to what is timed.

import assert from "node:assert/strict";
import { request } from "node:http";
import { json } from "node:stream/consumers";

export type Call = { method: string; params?: unknown[] };
export type Answer<T = unknown> = { result?: T; error?: { code: number; message: string } };

export const envelope = (call: Call, id = 0) => ({ jsonrpc: "2.0", id, params: [], ...call });

function post(url: string, body: unknown): Promise<unknown> {
  const options = { method: "POST", headers: { "content-type": "application/json" } };
  return new Promise((resolve, reject) => {
    request(url, options, (response) => resolve(json(response)))
      .on("error", reject)
      .end(JSON.stringify(body));
  });
}

export function resultOf<T>({ result, error }: Answer<T>): T {
  assert(!error, error?.message);
  return result as T;
}

export class Client {
  constructor(readonly url: string) {}

  async ask<T>(call: Call): Promise<Answer<T>> {
    const { result, error } = (await post(this.url, envelope(call))) as Answer<T>;
    return error ? { error } : { result };
  }

  async call<T>(method: string, ...params: unknown[]): Promise<T> {
    return resultOf(await this.ask<T>({ method, params }));
  }

  async batch<T>(calls: Call[]): Promise<Answer<T>[]> {
    const answers = (await post(this.url, calls.map(envelope))) as (Answer<T> & { id: number })[];
    return answers.sort((a, b) => a.id - b.id);
  }
}
