// A small Vercel AI SDK agent with one shell tool: vercel.mjs MODEL PROMPT
import { spawnSync } from "node:child_process";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const [model, prompt] = process.argv.slice(2);
const bash = tool({
  description: "Run a shell command and return what it printed.",
  inputSchema: z.object({ command: z.string() }),
  execute: ({ command }) => {
    const done = spawnSync(command, { shell: true, encoding: "utf8" });
    return done.stdout + done.stderr;
  },
});
const provider = model.startsWith("claude") ? anthropic : openai;
const options = { model: provider(model), prompt, tools: { bash }, stopWhen: stepCountIs(50) };
console.log((await generateText(options)).text);
