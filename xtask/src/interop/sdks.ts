// The type of a request's body in each provider's SDK. Tenon's requests are appended to this file.

import type { MessageCreateParams } from "@anthropic-ai/sdk/resources/messages/messages";
import type { MessageCreateParams as BetaMessageCreateParams } from "@anthropic-ai/sdk/resources/beta/messages/messages";
import type { ChatCompletionCreateParams as Cerebras } from "@cerebras/cerebras_cloud_sdk/resources/chat/completions";
import type { ChatCompletionStreamRequest$Outbound } from "@mistralai/mistralai/models/components/chatcompletionstreamrequest.js";
import type { ChatRequest$Outbound as OpenRouter } from "@openrouter/sdk/models/chatrequest.js";
import type { ChatCompletionCreateParams as Groq } from "groq-sdk/resources/chat/completions";
import type { ChatCompletionAssistantMessageParam, ChatCompletionCreateParams as Chat } from "openai/resources/chat/completions";
import type { ResponseCreateParams as Responses } from "openai/resources/responses/responses";

type Anthropic = MessageCreateParams;
type AnthropicBeta = BetaMessageCreateParams;

// Mistral's client fills in defaults, so its types demand fields that the API does not.
type Optional<T> = T extends object ? { [Name in keyof T]?: Optional<T[Name]> } : T;
type Mistral = Optional<ChatCompletionStreamRequest$Outbound>;

// These providers have their users take OpenAI's SDK, and add a field.
type ChatWithReasoning = Omit<Chat, "messages"> & {
  messages: (Chat["messages"][number] | (ChatCompletionAssistantMessageParam & { reasoning_content: string }))[];
};
type Zai = Chat & { tool_stream?: boolean };

