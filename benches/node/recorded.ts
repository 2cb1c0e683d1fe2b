// A recorded mainnet block as an upstream, and each side's fork from just before it.

import assert from "node:assert/strict";
import { type Hex, type RpcTransactionReceipt, toEventSelector, toHex, zeroHash } from "viem";
import { type Node, startAnvil, startMirage } from "./nodes";
import type { Answer, Call, Client } from "./rpc";
import { type Block, standIn } from "./stand-in";
import { Upstream } from "./upstream";

const HARDFORKS = { osaka: 1764798551, prague: 1746612311, cancun: 1710338135 };
const SYNC = toEventSelector("Sync(uint112,uint112)");
/** Where a Uniswap V2 pair keeps its reserves. */
export const RESERVES_SLOT = "0x8";

/** What state reads as if the block did not touch it, so that the recording lacks it. */
const EMPTY: Record<string, Hex> = {
  eth_getBalance: "0x0",
  eth_getTransactionCount: "0x0",
  eth_getCode: "0x",
  eth_getStorageAt: zeroHash,
};

export class Recorded {
  readonly parent: number;

  private constructor(
    private readonly served: Client,
    readonly block: Block,
    readonly receipts: RpcTransactionReceipt[],
  ) {
    this.parent = Number(block.number) - 1;
  }

  static async open(served: Client, number: number): Promise<Recorded> {
    const block = await served.call<Block | null>("eth_getBlockByNumber", toHex(number), true);
    assert(block, `block ${number} is not among the recordings`);
    return new Recorded(served, block, await served.call("eth_getBlockReceipts", block.number));
  }

  upstream(): Promise<Upstream> {
    const { parent, child } = standIn(this.block);
    return Upstream.start(async (call) => {
      const isParent = [parent.number, parent.hash].some((id) => id === call.params?.[0]);
      if (isParent && call.method.startsWith("eth_getBlockBy")) return { result: parent };
      const asked = JSON.stringify(call)
        .replace(`{"blockHash":"${parent.hash}"}`, `"${parent.number}"`)
        .replace(parent.hash, parent.number)
        .replace(child.hash, this.block.hash);
      const answer = JSON.stringify(await this.ask(JSON.parse(asked)))
        .replace(`"parentHash":"${this.block.parentHash}"`, `"parentHash":"${parent.hash}"`)
        .replaceAll(this.block.hash, child.hash);
      return JSON.parse(answer);
    });
  }

  startMirage(upstream: Upstream): Promise<Node> {
    upstream.head = this.parent;
    return startMirage(["--rpc-url", upstream.url, "--from-block", `${this.parent}`]);
  }

  async startAnvil(upstream: Upstream): Promise<Node> {
    const { timestamp, gasLimit } = this.block;
    const [hardfork] = Object.entries(HARDFORKS).find(([, at]) => Number(timestamp) >= at) ?? [];
    assert(hardfork, "the block is from before Cancun");
    upstream.head = this.parent;
    // As it starts, anvil races `eth_getAccountInfo` against three requests, and keeps to the winner.
    upstream.late = "eth_getCode";
    const anvil = await startAnvil([
      ...["--fork-url", upstream.url, "--fork-block-number", `${this.parent}`],
      ...["--hardfork", hardfork, "--gas-limit", `${Number(gasLimit)}`],
      ...["--no-storage-caching", "--no-rate-limit"],
      // Some real senders tip nothing, or are funded earlier in the block.
      ...["--disable-min-priority-fee", "--disable-pool-balance-checks"],
    ]);
    upstream.late = undefined;
    return anvil;
  }

  /** The Uniswap V2 pair that the most transactions of the block trade with. */
  busiestPair(): Hex {
    const pairs = this.receipts.flatMap(({ logs }) => [
      ...new Set(logs.filter((log) => log.topics[0] === SYNC).map((log) => log.address)),
    ]);
    const trades = (pair: Hex) => pairs.filter((other) => other === pair).length;
    const [busiest] = [...pairs].sort((a, b) => trades(b) - trades(a));
    assert(busiest, "the block trades with no Uniswap V2 pair");
    return busiest;
  }

  /** The word in a slot before the block. */
  storage(address: Hex, slot: Hex): Promise<Hex> {
    return this.served.call("eth_getStorageAt", address, slot, toHex(this.parent));
  }

  private async ask({ method, params = [] }: Call): Promise<Answer> {
    // Not every node offers this. It lets anvil read an account in one request in place of three.
    if (method === "eth_getAccountInfo") {
      const parts = ["eth_getBalance", "eth_getTransactionCount", "eth_getCode"];
      const answers = await Promise.all(parts.map((method) => this.ask({ method, params })));
      const [balance, nonce, code] = answers.map((answer) => answer.result);
      return { result: { balance, nonce, code } };
    }
    const answer = await this.served.ask({ method, params });
    const isLacking = method in EMPTY && answer.error?.message.endsWith("recorded at that block");
    return isLacking ? { result: EMPTY[method] } : answer;
  }
}
