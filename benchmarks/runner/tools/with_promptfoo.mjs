// Run with no table, progress bar, cache or database. The local function is JavaScript, so it runs in the same process.
import { readFileSync } from "node:fs";

const local = Boolean(process.env.BENCHMARK_LOCAL);
const concurrency = Number(process.env.BENCHMARK_CONCURRENCY);
const model = "openai:chat:gpt-4o-mini";
const cases = readFileSync("cases.jsonl", "utf8").trim().split("\n").map((line) => JSON.parse(line));

const checks = ({ expected, expected_terms }) =>
  local
    ? [{ type: "equals", value: expected }]
    : [
        { type: "contains", value: expected_terms[0] },
        { type: "llm-rubric", value: `The answer agrees with the reference: ${expected}` },
      ];

export default {
  prompts: ["{{input}}"],
  providers: [local ? async (prompt) => ({ output: prompt.toUpperCase() }) : model],
  defaultTest: local ? {} : { options: { provider: model } },
  tests: cases.map((one) => ({ vars: { input: one.input }, assert: checks(one) })),
  evaluateOptions: concurrency ? { maxConcurrency: concurrency } : {},
};
