"""Uses every method of the Slack double through Slack's SDK, which also validates Hangar's blocks and signs a request."""

import json
import time
import urllib.request
from pathlib import Path

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

settings = json.loads(Path("settings.json").read_text())
client = WebClient(settings["token"], base_url=settings["api"])
channel = settings["channel"]

assert client.auth_test()["user_id"] == "UBOT"
user = client.users_lookupByEmail(email=settings["email"])["user"]["id"]
assert client.users_info(user=user)["user"]["profile"]["email"] == settings["email"]
thread = client.chat_postMessage(channel=channel, text="draft")["ts"]
client.chat_update(channel=channel, ts=thread, text="0")
client.chat_postEphemeral(channel=channel, thread_ts=thread, user=user, text="hidden")
for number in range(1, 8):
    client.chat_postMessage(channel=channel, thread_ts=thread, text=str(number))
pages = client.conversations_replies(channel=channel, ts=thread)
assert "".join(message["text"] for page in pages for message in page["messages"]) == "01234567"
try:
    WebClient("wrong", base_url=settings["api"]).auth_test()
except SlackApiError as error:
    assert error.response["error"] == "invalid_auth"
else:
    raise AssertionError("a wrong token was accepted")

body = json.dumps({"type": "url_verification", "challenge": "é"})
now = str(int(time.time()))
signature = SignatureVerifier(settings["secret"]).generate_signature(timestamp=now, body=body)
headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}
with urllib.request.urlopen(urllib.request.Request(settings["hangar"], body.encode(), headers)) as response:
    assert json.load(response) == {"challenge": "é"}

for message in settings["messages"]:
    for block in message["blocks"]:
        # Turning a block back into JSON runs the SDK's validators on it and on its elements.
        assert Block.parse(block).to_dict()["type"] == block["type"]
print(len(settings["messages"]), "messages are valid")
