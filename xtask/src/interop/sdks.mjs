// Prints where each official client would send a request, and the headers that carry its key. Nothing is sent.

import { AnthropicBedrockMantle } from "@anthropic-ai/bedrock-sdk";
import Anthropic from "@anthropic-ai/sdk";
import Cerebras from "@cerebras/cerebras_cloud_sdk";
import { Mistral } from "@mistralai/mistralai";
import { OpenRouter } from "@openrouter/sdk";
import Groq from "groq-sdk";
import OpenAI, { AzureOpenAI } from "openai";

const apiKey = process.argv[2];
let seen;
const fetch = async (...parts) => {
  const request = new Request(...parts);
  seen = { url: request.url.split("?")[0], keys: [...request.headers].filter(([, value]) => value.includes(apiKey)) };
  return Response.json({});
};
const options = { apiKey, fetch, maxRetries: 0 };
const generated = { apiKey, httpClient: { request: fetch } };
const body = { model: "m", messages: [{ role: "user", content: "Hello." }] };
const azure = { ...options, apiVersion: "v1", baseURL: `${process.env.AZURE_OPENAI_ENDPOINT}openai/v1` };
const clients = {
  // The SDK sends a bearer token. Tenon keeps to the older header, which the API takes too and gateways expect.
  anthropic: () => new Anthropic({ ...options, defaultHeaders: { authorization: null, "x-api-key": apiKey } })
    .messages.create({ ...body, max_tokens: 1 }),
  azure: () => new AzureOpenAI(azure).responses.create({ model: "m" }),
  bedrock: () => new AnthropicBedrockMantle(options).messages.create({ ...body, max_tokens: 1 }),
  cerebras: () => new Cerebras({ ...options, warmTCPConnection: false }).chat.completions.create(body),
  groq: () => new Groq(options).chat.completions.create(body),
  mistral: () => new Mistral(generated).chat.complete(body),
  openai: () => new OpenAI(options).responses.create({ model: "m" }),
  openrouter: () => new OpenRouter(generated).chat.send({ chatRequest: body }),
};

const all = {};
for (const [name, send] of Object.entries(clients)) {
  seen = undefined;
  // Some refuse the empty answer, which comes after all that counts here.
  await send().catch((error) => {
    if (!seen) throw error;
  });
  all[name] = seen;
}
console.log(JSON.stringify(all));
