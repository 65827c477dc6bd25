"""Tells whether a fact that was said in a project holds only there, or is about the person and holds everywhere.

In doubt it stays in its project, where it can mislead no other.
"""

from memlane_memory.store.items import USER
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.language import language_of
from memlane_memory.text.sentences import sentences_of

PROJECT = "project"
"""The subject that the extractor is asked to give to a fact about the project."""
_PROJECT_SUBJECTS = (PROJECT, "the project", "this project", "repo", "repository", "codebase")
_READ = 5000


def project_of_finding(message: StoredMessage, quote: str, fact: str, subject: str, kind: str) -> str:
    """Returns the project in which a finding holds, or "". `subject` and `kind` are as the extractor gave them."""
    if not message.project or message.role != "user" or subject in _PROJECT_SUBJECTS:
        return message.project

    language = language_of(message.content)
    if language.has("this_project", f"{quote} {fact}"):
        return message.project
    if language.has("oneself", quote):
        return ""

    sentences = [sentence for sentence in sentences_of(message.content[:_READ]) if quote in sentence]
    if any(language.has("this_project", sentence) for sentence in sentences):
        return message.project
    if kind == "rule" and language.has("on_answers", quote):
        return ""
    is_personal = subject in (USER, "the user", message.name.lower() or USER) or kind == "relationship"
    return "" if is_personal else message.project
