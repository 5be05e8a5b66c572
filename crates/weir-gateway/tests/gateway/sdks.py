"""Calls the gateway at the given URL with the official packages. python_sdks.rs runs this."""

import sys
import unittest

import anthropic
import openai

URL = sys.argv.pop()
TOKEN = "wk-acme-0123456789abcdef"
ANSWER = 'Hello, "you".'
HELLO = [{"role": "user", "content": "Hello"}]
UMBRELLA = [{"role": "user", "content": "Do I need an umbrella?"}]


class OpenAi(unittest.TestCase):
    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=TOKEN, max_retries=0)

    def test_a_chat_is_answered_with_its_timing(self) -> None:
        raw = self.client.chat.completions.with_raw_response.create(model="gpt", messages=HELLO)
        self.assertEqual(raw.parse().choices[0].message.content, ANSWER)
        self.assertIn("attempts;desc=", raw.headers["server-timing"])

    def test_a_streamed_tool_call_arrives_whole(self) -> None:
        with self.client.chat.completions.stream(model="gpt", messages=UMBRELLA) as stream:
            call = stream.get_final_completion().choices[0].message.tool_calls[0]
        self.assertEqual((call.function.name, call.function.arguments), ("weather", '{"city":"Oslo"}'))

    def test_responses_work_plain_and_streamed(self) -> None:
        self.assertEqual(self.client.responses.create(model="gpt", input="Hello").output_text, ANSWER)
        with self.client.responses.stream(model="gpt", input="Hello") as stream:
            self.assertEqual(stream.get_final_response().output_text, ANSWER)
        with self.client.responses.stream(model="gpt", input=UMBRELLA) as stream:
            self.assertEqual(stream.get_final_response().output[0].arguments, '{"city":"Oslo"}')

    def test_embeddings_are_decoded(self) -> None:
        vectors = self.client.embeddings.create(model="gpt", input=["one", "two"]).data
        self.assertEqual([len(vector.embedding) for vector in vectors], [8, 8])

    def test_a_refusal_is_an_error_that_names_its_cause(self) -> None:
        long = [{"role": "user", "content": "word " * 500}]
        with self.assertRaises(openai.APIStatusError) as raised:
            self.client.chat.completions.create(model="small", messages=long)
        self.assertEqual((raised.exception.status_code, raised.exception.code), (413, "too_large"))
        with self.assertRaisesRegex(openai.NotFoundError, "no route"):
            self.client.chat.completions.create(model="unknown", messages=HELLO)

    def test_a_token_reaches_no_files_and_a_wrong_one_nothing(self) -> None:
        with self.assertRaises(openai.PermissionDeniedError):
            self.client.files.list()
        with self.assertRaisesRegex(openai.AuthenticationError, "not a token"):
            self.client.with_options(api_key="wrong").models.list()

    def test_an_error_within_a_stream_is_raised_with_its_message(self) -> None:
        with self.assertRaisesRegex(openai.APIError, "The server had an error"):
            list(self.client.chat.completions.create(model="broken_gpt", messages=HELLO, stream=True))


class Anthropic(unittest.TestCase):
    client = anthropic.Anthropic(base_url=URL, api_key=TOKEN, max_retries=0)

    def test_a_message_is_answered(self) -> None:
        message = self.client.messages.create(model="claude", max_tokens=50, messages=HELLO)
        self.assertEqual((message.content[0].text, message.usage.output_tokens), (ANSWER, 6))

    def test_a_streamed_tool_call_arrives_whole(self) -> None:
        with self.client.messages.stream(model="claude", max_tokens=50, messages=UMBRELLA) as stream:
            self.assertEqual(stream.get_final_message().content[0].input, {"city": "Oslo"})

    def test_an_error_within_a_stream_is_raised_with_its_message(self) -> None:
        with self.assertRaisesRegex(anthropic.APIError, "Overloaded"):
            list(self.client.messages.create(model="broken_claude", max_tokens=50, messages=HELLO, stream=True))


unittest.main()
