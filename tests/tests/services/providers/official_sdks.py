"""Streams one answer through the gateway with a provider's SDK, and prints its text and its usage."""

import sys

provider, gateway, token = sys.argv[1:]
prompt = "<hangar-request>\nreply: Grüße aus dem Strom"


def claude():
    import anthropic

    client = {
        "anthropic": lambda: anthropic.Anthropic(base_url=gateway, api_key=token),
        "bedrock": lambda: anthropic.AnthropicBedrock(base_url=f"{gateway}/bedrock", api_key=token, aws_region="any"),
        "vertex": lambda: anthropic.AnthropicVertex(
            base_url=f"{gateway}/vertex", access_token=token, region="any", project_id="any"
        ),
    }[provider]()
    with client.messages.stream(
        model="claude-opus-5", max_tokens=100, messages=[{"role": "user", "content": prompt}]
    ) as stream:
        return "".join(stream.text_stream), stream.get_final_message().usage


def gpt():
    import openai

    client = openai.OpenAI(base_url=f"{gateway}/v1", api_key=token, _strict_response_validation=True)
    with client.responses.stream(model="gpt-6-sol", input=prompt) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        return text, stream.get_final_response().usage


text, usage = gpt() if provider == "openai" else claude()
print(text, usage.input_tokens, usage.output_tokens)
