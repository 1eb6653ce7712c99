//! Relative links lead somewhere, and the README leads to every page.

use std::path::Path;

use super::Page;

pub(super) fn violations(root: &Path, pages: &[Page]) -> Vec<String> {
    let mut violations = Vec::new();
    for page in pages {
        for (line, link) in links(page) {
            violations.extend(problem(root, page, link).map(|it| page.complain(line, it)));
        }
    }
    let readme = pages.iter().filter(|page| page.path == Path::new("README.md"));
    let rows = Vec::from_iter(readme.flat_map(Page::prose).filter(|row| row.1.starts_with('|')));
    for page in pages.iter().filter(|page| page.path.starts_with("docs")) {
        let link = format!("]({})", page.path.display()).replace('\\', "/");
        if !rows.iter().any(|(_, row)| row.contains(&link)) {
            violations.push(format!("README.md: no table lists {}", page.path.display()));
        }
    }
    violations
}

fn links(page: &Page) -> impl Iterator<Item = (usize, &str)> {
    page.prose().flat_map(|(number, line)| {
        let outside_code = line.split('`').step_by(2);
        let links = outside_code.flat_map(|text| text.split("](").skip(1));
        let links = links.filter_map(|rest| Some(rest.split_once(')')?.0));
        links.filter(|link| !link.contains("://")).map(move |link| (number, link))
    })
}

fn problem(root: &Path, page: &Page, link: &str) -> Option<String> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    if !root.join(&path).exists() {
        return Some(format!("`{file}` does not exist"));
    }
    let has_anchor = |page: Page| page.prose().any(|(_, line)| anchor_of(line) == anchor);
    let found = anchor.is_empty() || Page::read(root, path).is_ok_and(has_anchor);
    (!found).then(|| format!("`{link}` names no heading"))
}

/// What GitHub calls a heading in links. It is empty for any other line.
fn anchor_of(line: &str) -> String {
    let heading = line.strip_prefix('#').unwrap_or_default().trim_start_matches('#').trim();
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn missing_files_headings_and_rows_are_reported() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("docs")).unwrap();
        let pages = [
            ("README.md", "| [a](docs/a.md) |\n[x](docs/x.md) `f[0](y)` [`b`](docs/b.md#f32-sums)"),
            ("docs/a.md", "[up](../README.md)\n[b](b.md#shell) [out](https://example.com/x)"),
            ("docs/b.md", "## `f32`, Sums\n```sh\n# shell [x](y)\n```\n[here](#f32-sums)"),
        ];
        let pages = pages.map(|(path, text)| {
            fs::write(root.path().join(path), text).unwrap();
            Page { path: path.into(), text: text.into() }
        });
        let expected = [
            "README.md:2: `docs/x.md` does not exist",
            "docs/a.md:2: `b.md#shell` names no heading",
            "README.md: no table lists docs/b.md",
        ];
        assert_eq!(violations(root.path(), &pages), expected);
    }
}
