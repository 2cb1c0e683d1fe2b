// Starting and stopping the programs under test.

import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { type AddressInfo, createServer, type Server } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client } from "./rpc";
import { SHADOWTEST } from "./settings";

/** The part of `mirage_status` that is read here. */
export type Status = {
  block: number;
  stats: {
    transactions: number;
    localTransactions: number;
    replayed: number;
    divergences: number;
    paused: string | null;
    latencyMs: Record<"p50" | "p90" | "p99" | "max", number>;
  };
};

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** Runs a program to its end. */
export const execute = promisify(execFile);

export const urlOf = (port: number) => `http://127.0.0.1:${port}`;

/** Gives the port that the system chose. */
export async function listen(server: Server): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

/** A silent anvil would not say which port it had chosen. */
export async function freePort(): Promise<number> {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}

/** A process that answers JSON-RPC. */
export class Node extends Client {
  private constructor(
    port: number,
    readonly child: ChildProcess,
  ) {
    super(urlOf(port));
  }

  /** `port` is for a program that has been given one already. */
  static async start(program: string, words: string[], port?: number): Promise<Node> {
    const chosen = port ?? (await freePort());
    const child = spawn(program, port ? words : [...words, "--port", `${chosen}`], {
      stdio: ["ignore", "ignore", "pipe"],
    });
    running.add(child);
    let said = "";
    child.stderr.on("data", (text) => {
      said += text;
    });
    const node = new Node(chosen, child);
    while (!(await node.call("eth_chainId").catch(() => false))) {
      assert(child.exitCode === null && !child.signalCode, `${program} has ended: ${said}`);
      await sleep(20);
    }
    return node;
  }

  /** Does `work`, and then ends the process. */
  async use<T>(work: (node: Node) => Promise<T>): Promise<T> {
    const result = await work(this);
    await this.stop();
    return result;
  }

  async stop() {
    this.child.kill("SIGKILL");
    await once(this.child, "exit");
    running.delete(this.child);
  }
}

export const serve = (recordings: string) =>
  Node.start(SHADOWTEST, ["serve", "--fixtures", recordings]);

export const startAnvil = (words: string[]) =>
  Node.start("anvil", ["--silent", "--no-mining", "--order", "fifo", ...words]);

export const startMirage = (words: string[], port?: number) =>
  Node.start(SHADOWTEST, ["mirage", "--state", mkdtempSync("state-"), ...words], port);
