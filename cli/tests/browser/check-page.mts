// Checks a certificate in Chromium: `tsx check-page.mts PAGE VERDICT [TEXT...]`.
// `NODE_PATH` is the folder that holds playwright-core, and `chromium` is on `PATH`.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import type { Page } from "playwright-core";

const DESKTOP = { width: 1280, height: 720 };
const PHONE = { width: 375, height: 667 };
/** What WCAG's level AA asks of ordinary text. */
const MIN_CONTRAST = 4.5;

/** The first path called `name` in the folders that an environment variable lists. */
function find(name: string, variable: string): string {
  const folders = (process.env[variable] ?? "").split(delimiter).filter(Boolean);
  const path = folders.map((folder) => resolve(join(folder, name))).find(existsSync);
  assert(path, `${name} is not on ${variable}`);
  return path;
}

async function checkVerdict(page: Page, verdict: string) {
  assert.equal(await page.locator("body").getAttribute("data-verdict"), verdict);
  for (const screen of [PHONE, DESKTOP]) {
    await page.setViewportSize(screen);
    const heading = page.locator("h1");
    assert((await heading.innerText()).toLowerCase().startsWith(verdict), "h1 lacks the verdict");
    const box = await heading.boundingBox();
    assert(box && box.y >= 0 && box.y < screen.height / 2, "h1 is off the first screen");
  }
}

async function checkText(page: Page, texts: string[]) {
  const active = page.locator("script, img, iframe, object, embed, link, form, dialog");
  assert.equal(await active.count(), 0, "the page has an element that runs or fetches something");
  const all = (await page.locator("body").textContent()) ?? "";
  for (const text of texts) {
    assert(all.includes(text), `the page lacks the text ${JSON.stringify(text)}`);
  }
}

async function checkCallTree(page: Page) {
  const trace = page.locator(".trace").first();
  if ((await trace.count()) === 0) return;
  const row = trace.locator(".row:has(.frame)").first();
  assert(!(await row.isVisible()), "the call tree starts open");
  await trace.locator("> summary").click();
  for (const screen of [PHONE, DESKTOP]) {
    await page.setViewportSize(screen);
    assert(await row.isVisible(), "the call tree does not open");
    const deployed = await row.locator(".deployed").boundingBox();
    const port = await row.locator(".port").boundingBox();
    assert(deployed && port, "the call tree lacks a side");
    assert(deployed.y === port.y && deployed.x < port.x, "the trees are not side by side");
  }
  const call = trace.locator("details.frame").first();
  await call.locator("summary").click();
  assert(await call.locator("dl").isVisible(), "a call does not open");
}

async function checkPrint(page: Page) {
  await page.emulateMedia({ media: "print", colorScheme: "dark" });
  const hidden = await page
    .locator("details:not(.frame) > :not(summary)")
    .evaluateAll((all) => all.filter((element) => !element.checkVisibility()).length);
  assert.equal(hidden, 0, "the content of closed details does not print");
  const paper = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(paper, "rgb(255, 255, 255)", "the page prints on a coloured ground");
  const pdf = await page.pdf({ format: "A4", pageRanges: "1-5" });
  assert.equal(pdf.subarray(0, 5).toString(), "%PDF-");
  await page.emulateMedia({ media: "screen" });
}

/** Opens the first few details of each kind, which keeps a long page quick to lay out. */
async function open(page: Page) {
  for (const kind of ["details:not(.trace, .frame)", ".trace", "details.frame"]) {
    await page.locator(kind).evaluateAll((all) => {
      for (const details of all.slice(0, 20)) details.setAttribute("open", "");
    });
  }
}

async function checkPhone(page: Page) {
  await page.setViewportSize(PHONE);
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  assert(width <= PHONE.width, `the page is ${width}px wide on a phone`);
}

/** WCAG's relative luminance of translucent layers of CSS colour, the lowest first. */
function luminance(layers: string[]): number {
  let mixed = [1, 1, 1];
  for (const layer of layers) {
    // A computed colour is rgb() from 0 to 255, or color(srgb) from 0 to 1.
    const numbers = (layer.match(/[\d.]+/g) ?? []).map(Number);
    const [scale, alpha] = [layer.startsWith("rgb") ? 255 : 1, numbers[3] ?? 1];
    mixed = mixed.map((below, at) => below * (1 - alpha) + (numbers[at] / scale) * alpha);
  }
  const [red, green, blue] = mixed.map((part) =>
    part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4,
  );
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

/** Checks the contrast of all visible text, and returns the luminance of the background. */
async function checkScheme(page: Page, colorScheme: "light" | "dark"): Promise<number> {
  await page.emulateMedia({ colorScheme });
  const { paper, stacks } = await page.evaluate(() => {
    const stacks = new Map<string, string[]>();
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const parent = texts.currentNode.parentElement;
      if (!texts.currentNode.textContent?.trim() || !parent?.checkVisibility()) continue;
      const layers = [getComputedStyle(parent).color];
      for (let at: Element | null = parent; at; at = at.parentElement) {
        layers.unshift(getComputedStyle(at).backgroundColor);
      }
      stacks.set(layers.join(), layers);
    }
    return { paper: getComputedStyle(document.body).backgroundColor, stacks: [...stacks.values()] };
  });
  for (const layers of stacks) {
    const both = [luminance(layers), luminance(layers.slice(0, -1))];
    const contrast = (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
    assert(contrast >= MIN_CONTRAST, `${colorScheme}: ${layers.at(-1)} has contrast ${contrast}`);
  }
  return luminance([paper]);
}

const [file, verdict, ...texts] = process.argv.slice(2);
assert(file && verdict, "usage: check-page.mts PAGE VERDICT [TEXT...]");
const playwright: typeof import("playwright-core") = createRequire(import.meta.url)(
  find("playwright-core", "NODE_PATH"),
);
const browser = await playwright.chromium.launch({ executablePath: find("chromium", "PATH") });
try {
  const page = await browser.newPage({ offline: true });
  const url = pathToFileURL(file).href;
  const unwanted: string[] = [];
  page.on("request", (request) => {
    if (request.url() !== url) unwanted.push(`a request for ${request.url()}`);
  });
  page.on("dialog", (dialog) => {
    unwanted.push(`a dialog: ${dialog.message()}`);
    void dialog.dismiss();
  });
  // Whatever the content security policy blocks is reported here.
  page.on("console", (message) => {
    if (message.type() === "error") unwanted.push(message.text());
  });
  await page.goto(url);

  await checkVerdict(page, verdict);
  await checkText(page, texts);
  await checkPrint(page);
  await checkCallTree(page);
  await open(page);
  await checkPhone(page);
  assert((await checkScheme(page, "light")) > 0.5, "the light scheme is dark");
  assert((await checkScheme(page, "dark")) < 0.1, "the dark scheme is light");
  assert.deepEqual(unwanted, []);
} finally {
  await browser.close();
}
