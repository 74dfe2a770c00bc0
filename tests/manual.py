"""The manual's pages, and the examples and links in them."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def tokens_of(page, kind):
    """Markdown tokens of one type, such as "fence", "code_inline" or "link_open"."""
    blocks = MarkdownIt().enable("table").parse(text_of(page))
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type == kind]


def examples(page, language):
    """The code of each fenced block, after enough blank lines that its line numbers are the page's."""
    return ["\n" * (fence.map[0] + 1) + fence.content for fence in tokens_of(page, "fence") if fence.info == language]


def shell_lines(page):
    """The words of each line of the shell examples."""
    lines = "\n".join(examples(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def skyspot_arguments(page):
    """The arguments of each `skyspot` command in the shell examples, also behind a launcher's `-m skyspot`."""
    return [words[words.index("skyspot") + 1 :] for words in shell_lines(page) if "skyspot" in words]


def table_rows(page, heading):
    """The cells of the first table below a heading, without its header."""
    table = re.search(r"(^\|.*\n)+", text_of(page).partition(f"# {heading}\n")[2], re.MULTILINE)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
