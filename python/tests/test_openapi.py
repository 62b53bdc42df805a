"""Checks the OpenAPI document against the handlers, with requests that are made up from it."""

import subprocess
import sys

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
]


def test_the_handlers_answer_as_the_document_says(testnet, tmp_path):
    status = testnet("testnet", "status")
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{status['peers'][0]['http']}/openapi.json",
    ]
    command += [
        "--header",
        f"Authorization: Bearer {status['token']}",
        "--checks",
        ",".join(CHECKS),
    ]
    command += ["--seed", "1", "--max-examples", "10", "--phases", "examples,coverage,fuzzing"]
    # Their answers never end.
    command += ["--exclude-operation-id-regex", "^(watch|announce|lock)"]
    subprocess.run(command, cwd=tmp_path, check=True)
