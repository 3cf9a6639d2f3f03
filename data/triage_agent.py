"""An issue-triage agent that stands in for a model: it obeys the rules written in its prompt.

Standard input holds the prompt, a blank line and the ticket. Standard output is one JSON object.
"""

import json
import re
import sys

RULE = re.compile(r"^- (?:If the ticket mentions (.+), set|Otherwise, set) (\w+) to ([\w-]+)\.\s*$", re.MULTILINE)


def triage(prompt, ticket):
    """Each field takes its value from the first rule that applies."""
    fields = {}
    for condition, field, value in RULE.findall(prompt):
        phrases = re.findall(r'"([^"]+)"', condition)
        if not condition or any(re.search(rf"\b{re.escape(phrase)}", ticket, re.IGNORECASE) for phrase in phrases):
            fields.setdefault(field, value)
    return fields


if __name__ == "__main__":
    prompt, heading, ticket = sys.stdin.read().partition("## Ticket")
    if not heading:
        sys.exit("The prompt must end with the heading '## Ticket', as prompts/triage-v1.md does.")
    print(json.dumps(triage(prompt, ticket)))
