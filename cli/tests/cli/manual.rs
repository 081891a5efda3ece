//! Every link in the Markdown files, and every page that the tree names, must exist.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize().unwrap()
}

/// Every UTF-8 file below `folder` with its text, except build output and Git's own files.
fn text_files(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        if entry.file_name() == "target" || entry.file_name() == ".git" {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            files.extend(text_files(&entry.path()));
        } else if let Ok(text) = fs::read_to_string(entry.path()) {
            files.push((entry.path(), text));
        }
    }
    files
}

fn lines_outside_code_blocks(markdown: &str) -> impl Iterator<Item = &str> {
    markdown.split("```").step_by(2).flat_map(str::lines)
}

/// The anchors that GitHub derives from the headings.
fn anchors(markdown: &str) -> Vec<String> {
    lines_outside_code_blocks(markdown)
        .filter(|line| line.starts_with('#'))
        .map(|heading| {
            let mut anchor = heading.trim_start_matches('#').trim().to_lowercase();
            anchor.retain(|c| c.is_alphanumeric() || " -_".contains(c));
            anchor.replace(' ', "-")
        })
        .collect()
}

fn relative_links(markdown: &str) -> impl Iterator<Item = &str> {
    lines_outside_code_blocks(markdown)
        .flat_map(|line| line.split("](").skip(1))
        .filter_map(|rest| Some(rest.split_once(')')?.0))
        .filter(|link| !link.contains("://"))
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).iter().any(|own| own == anchor))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut links = Vec::new();
    for (page, text) in text_files(&root()) {
        if page.extension().is_some_and(|extension| extension == "md") {
            links.extend(relative_links(&text).map(|link| (page.clone(), link.to_owned())));
        }
    }
    assert!(links.len() > 100, "only {} links were found", links.len());
    links.retain(|(page, link)| !resolves(page, link));
    assert!(links.is_empty(), "broken links: {links:#?}");
}

#[test]
fn every_page_that_a_file_names_exists() {
    let root = root();
    let mut mentions = Vec::new();
    for (file, text) in text_files(&root) {
        for (start, _) in text.match_indices("docs/") {
            let mut words =
                text[start..].split(|c: char| !c.is_alphanumeric() && !"/-_.".contains(c));
            let path = words.next().unwrap().trim_end_matches('.');
            if Path::new(path).extension().is_some_and(|extension| extension == "md") {
                mentions.push((file.clone(), path.to_owned()));
            }
        }
    }
    assert!(mentions.len() > 30, "only {} mentions were found", mentions.len());
    mentions.retain(|(_, path)| !root.join(path).exists());
    assert!(mentions.is_empty(), "missing pages: {mentions:#?}");
}
