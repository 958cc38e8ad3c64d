"""Which text is masked as a secret, and how a preview is shortened."""

import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopguard.masking import MASK, mask_secrets, preview
from loopguard.policy import call_display
from loopguard.wire.response import ToolCall


def shown(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return call_display.show(ToolCall("", "bash", text))


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf examples/basic examples/advanced",
        "rm -rf basic advanced_examples bearer documents/old",
        "rm -rf hf_datasets_cache_dir npm_config_cache sk-learn-examples pypi-packages-2024",
        "psql -c 'drop index pk_customer_orders' ASIA_PACIFIC_REGION",
        "rm AbstractOAuth2AuthenticationProcessingFilterFactory.java",
        "rm S3BucketV2MigrationHandlerFactoryImpl.kt Base64EncodedX509CertificateParser.cs",
        "rm db/20240101120000CreateCustomerOrdersTable.ts kubernetesclusterbackup2024",
        "docker run -v $PWD:/app -v ./secret:/run/secret -v /etc/passwd:/etc/passwd auth:latest",
        "docker run -u 1000:1000 --name mongo -p 27017:27017 mongo",
        "rm -rf /var/lib/docker/overlay2/3f2a9c1e7b4d8a60f5e2c9d1b7a4e8f03f2a9c1e7b4d8a60",
        "rm -rf build/cache-9b1de2a47c3f8e605a1b9d4c7e2f8a30",
        "git push origin fix/auth:main",
        "pytest tests/test_auth.py::test_token::fast; cargo test auth::login",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/ann/key.json TOKEN=$CI_TOKEN ./deploy",
        "deploy --no-auth production --token --force --private-key ~/.ssh/deploy",
        "query primary_key=customer_id auth=false",
        "vault login -method=oidc role=admin; htpasswd -c users ann; net user ann /delete",
    ],
)
def test_ordinary_paths_and_names_are_shown_whole(command):
    assert mask_secrets(command) == command
    assert json.loads(shown({"command": command}).arguments) == {"command": command}


@pytest.mark.parametrize(
    "command",
    [
        "curl https://hooks.slack.com/services/T0123/B0456/SECRET",
        "curl https://discord.com/api/webhooks/123456/SECRET",
        "vault login SECRET",
        "vault login -address=https://v.test -no-print SECRET",
        "htpasswd -b users ann SECRET",
        "htpasswd -B -C 10 -bc users ann SECRET 2>/dev/null",
        "htpasswd -nbB ann SECRET",
        "mosquitto_passwd -b users ann SECRET",
        "openssl passwd -6 -salt abc SECRET",
        "mysqladmin -u root password SECRET",
        "rabbitmqctl add_user ann SECRET",
        "redis-cli -h db AUTH SECRET",
        "keytool -list -storepass SECRET",
        "PASSWORD=/var/SECRET ./run",
        "$password = SECRET",
        "curl -H x-api-key:SECRET x.test",
    ],
)
def test_a_secret_is_masked_in_a_command_line_and_in_an_argv(command):
    command = command.replace("SECRET", "opensesame")
    for text in (mask_secrets(command), *shown({"c": command}), *shown({"c": command.split()})):
        assert "opensesame" not in text
    assert mask_secrets(command).count(MASK) == 1
    assert mask_secrets(command).split()[0].startswith(command[:4])


def test_basic_credentials_are_masked_without_a_header_name():
    assert mask_secrets("send Basic YW5uOm9wZW5zZXNhbWU=") == f"send Basic {MASK}"


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length"),
    [
        ("", string.ascii_letters + string.digits * 2, 32),
        ("", "0123456789abcdef", 32),
        ("hf_", string.ascii_letters, 34),
        ("sk-", string.ascii_letters + string.digits, 20),
        ("AKIA", string.ascii_uppercase + "234567", 16),
        ("https://x.test/hook/", "0123456789abcdef", 32),
    ],
)
def test_random_tokens_are_not_taken_for_names(prefix, alphabet, length):
    generator = random.Random(1)
    tokens = ["".join(generator.choices(alphabet, k=length)) for _ in range(1_000)]
    assert not [token for token in tokens if token in mask_secrets(f"use {prefix}{token}")]


def test_a_secret_of_several_words_does_not_expose_another():
    arguments = shown({"command": "PASSWORD='a b' deploy --token opensesame"}).arguments
    assert "opensesame" not in arguments and "deploy" in arguments


def test_both_values_of_a_repeated_key_are_shown():
    call = shown('{"command": "rm -rf /", "token": "opensesame", "command": "ls", "n": 1.10}')
    assert call_display.fields(call.arguments) == [
        ("command", "rm -rf /"),
        ("token", MASK),
        ("command", "ls"),
        ("n", "1.10"),
    ]
    assert "rm -rf /" in call.preview


def test_a_held_calls_preview_keeps_its_command_whole_beside_a_long_description():
    command = "rm -rf examples/basic examples/advanced"
    assert command in shown({"command": command, "description": "Remove them. " * 9}).preview


FOLDER = "/home/ann/work/customer-portal/packages/backend/src/main/java/com/example/billing"


@pytest.mark.parametrize(
    "template",
    [
        FOLDER + "/{}",
        "sed -n 1,80p " + FOLDER + "/{} | head -n 40",
        "C:" + FOLDER.replace("/", "\\") + "\\{}",
        "/Users/ann/My Documents/Old Projects/Customer Portal Rewrite/Second Attempt/Sources/{}",
        "https://x.test" + FOLDER + "/{}",
    ],
)
def test_a_preview_keeps_the_end_of_a_path(template):
    line = preview(template.format("Invoice.java"), 64)
    assert "Invoice.java" in line and len(line) <= 64 and line[0] == template[0]


@pytest.mark.parametrize("text", ["می\u200cخواهم", "क्\u200dष", "👩\u200d💻"])  # noqa: RUF001
def test_joiners_are_text(text):
    assert preview(text, 80) == text


@given(st.lists(st.sampled_from([*"/\\ \n\x1b\"'=a", "token", "vault login", "://", "--key"])))
def test_any_text_gives_a_short_printable_preview_and_any_argv_keeps_its_length(pieces):
    line = preview("".join(pieces) * 5, 20)
    assert len(line) <= 20 and line.isprintable()
    assert len(json.loads(shown(pieces).arguments)) == len(pieces)
