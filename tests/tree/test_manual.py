"""The manual leads where it says it does."""
import re

from checkout import ROOT, files

README = ROOT / "README.md"
PAGES = [README, *(page for page in files(".md") if ROOT / "docs" in page.parents)]
FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them of headings. It numbers those that repeat, so we allow none."""
    found = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
             for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)]
    return {anchor for anchor in found if found.count(anchor) == 1}


def links(page):
    """Yields the file and the anchor, which may be empty, of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]

    assert any(anchor for _, _, anchor in found)
    assert [f"{page}: {path}#{anchor}" for page, path, anchor in found
            if not path.exists() or anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {path for path, _ in links(README)} == {README}


def test_the_text_names_each_file_that_a_reader_is_to_save():
    """GitHub does not show a block's title."""
    titles = [(page, title) for page in PAGES
              for title in re.findall(r'^```\w+ title="(.+)"', page.read_text(), re.MULTILINE)]

    assert titles
    assert [f"{page}: {title}" for page, title in titles if f"`{title}`" not in prose(page)] == []


def test_every_page_that_the_sources_name_exists():
    named = {(source, page) for source in files(".c", ".h", ".proto", ".py", ".sh")
             for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", source.read_text())}

    assert named
    assert [f"{source}: {page}" for source, page in named if not (ROOT / page).exists()] == []


def test_every_source_that_the_manual_names_exists():
    top = "engine|grpc-api|images|snapshot|cow-store|guest-agent|tests|packaging"
    named = {(page, path) for page in PAGES if page.parent.name == "internals"
             for path in re.findall(rf"`((?:{top})/[\w./-]+)`", prose(page))}

    assert named
    assert [f"{page}: {path}" for page, path in named
            if not (ROOT / path).exists() and not (ROOT / "tests/unit" / path).exists()] == []


def test_the_table_of_states_is_the_engines():
    source = (ROOT / "engine/vm/vm.c").read_text()
    source = source.replace("AT_REST,", re.search(r"#define AT_REST (.*)", source)[1])
    coded = {state: set(re.findall(r"STATE\((\w+)\)", rest))
             for state, rest in re.findall(r"^    \[VM_(\w+)\] = (.*)", source, re.MULTILINE)}
    section = prose(ROOT / "docs/internals/architecture.md").split("\n## A VM's states")[1]
    rows = re.findall(r"^\| `(\w+)` \|.*?\|(.*)\|$", section.split("\n## ")[0], re.MULTILINE)

    assert coded
    assert {state: set(re.findall(r"`(\w+)`", rest)) - {"EXITED"} for state, rest in rows} == coded
