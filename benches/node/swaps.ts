// A chain of Uniswap V2 swaps, made beforehand on an anvil.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  concat,
  encodeAbiParameters,
  encodeFunctionData,
  type Hex,
  parseAbi,
  parseAbiParameters,
  type RpcTransactionReceipt,
  toHex,
} from "viem";
import type { Client } from "./rpc";

export const SWAPS_A_BLOCK = 200;
export const BLOCKS_A_SECOND = 5;

const CONTRACTS = join(__dirname, "../../testkit/contracts");
const L1_BLOCK = "0x4200000000000000000000000000000000000015";
const PLENTY = 10n ** 24n;
const abi = parseAbi([
  "function createPair(address, address)",
  "function approveFor(address[], address)",
  "function mint(address, uint256)",
  "function mint(address)",
  "function swapV2(address, bool, uint256, uint256)",
]);

type Compiled = {
  contracts: Record<string, Record<string, { evm: { bytecode: { object: string } } }>>;
};

/** The creation code of one of the test kit's contracts. */
function compile(name: string): Hex {
  const solc: { compile(input: string): string } = require("solc");
  const files = ["Router.sol", "Token.sol"];
  const sources = Object.fromEntries(
    files.map((it) => [it, { content: readFileSync(join(CONTRACTS, it), "utf8") }]),
  );
  const outputSelection = { "*": { [name]: ["evm.bytecode.object"] } };
  const settings = { optimizer: { enabled: true }, evmVersion: "cancun", outputSelection };
  const output = solc.compile(JSON.stringify({ language: "Solidity", sources, settings }));
  const contract = (JSON.parse(output) as Compiled).contracts?.[`${name}.sol`]?.[name];
  assert(contract, output);
  return `0x${contract.evm.bytecode.object}`;
}

export class Market {
  private constructor(
    private readonly anvil: Client,
    private readonly owner: Hex,
    private readonly depositor: Hex,
    private readonly traders: Hex[],
    private readonly router: Hex,
    private readonly pair: Hex,
  ) {}

  /** Deploys two tokens, a funded pair and a router. */
  static async open(anvil: Client): Promise<Market> {
    const accounts = await anvil.call<[Hex, Hex, ...Hex[]]>("eth_accounts");
    const [owner, depositor, ...traders] = accounts;
    const send = async (to: Hex | null, data: Hex) => {
      const hash = await anvil.call("eth_sendTransaction", { from: owner, to, data });
      await anvil.call("evm_mine");
      const receipt = await anvil.call<RpcTransactionReceipt>("eth_getTransactionReceipt", hash);
      assert.equal(receipt.status, "0x1");
      return receipt;
    };
    const deploy = async (...code: Hex[]) =>
      (await send(null, concat(code))).contractAddress as Hex;

    const holdings = encodeAbiParameters(parseAbiParameters("address[], uint256"), [
      accounts,
      PLENTY,
    ]);
    const token = compile("Token");
    const tokens = [await deploy(token, holdings), await deploy(token, holdings)] as const;
    const router = await deploy(compile("Router"));
    const {
      bytecode,
    }: { bytecode: string } = require("@uniswap/v2-core/build/UniswapV2Factory.json");
    const factory = await deploy(`0x${bytecode}`, toHex(0, { size: 32 }));
    const { logs } = await send(
      factory,
      encodeFunctionData({ abi, functionName: "createPair", args: tokens }),
    );
    const pair: Hex = `0x${logs[0]?.data.slice(26, 66)}`;
    for (const token of tokens) {
      await send(
        token,
        encodeFunctionData({ abi, functionName: "approveFor", args: [accounts, router] }),
      );
      await send(token, encodeFunctionData({ abi, functionName: "mint", args: [pair, PLENTY] }));
    }
    await send(pair, encodeFunctionData({ abi, functionName: "mint", args: [owner] }));
    return new Market(anvil, owner, depositor, traders, router, pair);
  }

  /** A swap by an account that makes none upstream, and so large that its mark lasts. */
  localSwap() {
    return this.swap(this.owner, true, PLENTY / 100n);
  }

  /** On Base each block opens with a deposit, and a second's blocks share their timestamp. */
  async mine(blocks: number, isBase: boolean) {
    const latest = await this.anvil.call<{ timestamp: Hex }>(
      "eth_getBlockByNumber",
      "latest",
      false,
    );
    for (let block = 0; block < blocks; block++) {
      if (isBase) await this.anvil.call("eth_sendTransaction", deposit(this.depositor, block));
      for (let at = 0; at < SWAPS_A_BLOCK; at++) {
        const trader = this.traders[at % this.traders.length] as Hex;
        await this.anvil.call(
          "eth_sendTransaction",
          this.swap(trader, at % 2 === 0, PLENTY / 10n ** 6n),
        );
      }
      const seconds = isBase ? Math.floor(block / BLOCKS_A_SECOND) : block;
      await this.anvil.call("evm_mine", Number(latest.timestamp) + 1 + seconds);
      const receipts = await this.anvil.call<RpcTransactionReceipt[]>(
        "eth_getBlockReceipts",
        "latest",
      );
      assert.equal(
        receipts.filter((it) => it.status === "0x1").length,
        SWAPS_A_BLOCK + Number(isBase),
      );
      assert.equal(Number(receipts[0]?.type) === 0x7e, isBase);
    }
  }

  private swap(from: Hex, zeroForOne: boolean, amount: bigint) {
    const args = [this.pair, zeroForOne, amount, 0n] as const;
    const data = encodeFunctionData({ abi, functionName: "swapV2", args });
    return { from, to: this.router, data, gas: toHex(200_000) };
  }
}

const deposit = (from: Hex, block: number) => ({
  type: "0x7e",
  sourceHash: toHex(block + 1, { size: 32 }),
  isSystemTx: false,
  from,
  to: L1_BLOCK,
  gas: toHex(100_000),
});
