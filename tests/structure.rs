//! The rules for the shape of `src/` that the compiler does not enforce. Test code is left out of all of them.

#![allow(clippy::unwrap_used, reason = "a test")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// A module's path below the crate, such as `["probe", "log"]`.
type ModulePath = Vec<String>;
type Graph = BTreeMap<String, BTreeSet<String>>;

/// What one file declares and refers to.
#[derive(Default)]
struct SourceFile {
    submodules: Vec<String>,
    /// Every path in a `use` or an expression, as it is written.
    paths: Vec<Vec<String>>,
}

impl SourceFile {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_use(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_use(prefix, item)),
            UseTree::Name(name) => self.paths.push(with(&name.ident)),
            UseTree::Rename(rename) => self.paths.push(with(&rename.ident)),
            UseTree::Glob(_) => self.paths.push(prefix.to_vec()),
        }
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.filter(|list| list.path.is_ident("cfg")).any(|list| list.tokens.to_string().contains("test"))
}

impl Visit<'_> for SourceFile {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if is_for_tests(&module.attrs) => return,
            Item::Mod(module) => self.submodules.push(module.ident.to_string()),
            Item::Use(import) => self.add_use(&[], &import.tree),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    /// `pub(super)` is no use of the parent.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

fn source_files() -> BTreeMap<ModulePath, SourceFile> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut unread) = (BTreeMap::new(), vec![ModulePath::new()]);
    while let Some(module) = unread.pop() {
        let stem = source.join(if module.is_empty() { "lib".into() } else { module.join("/") });
        let text = fs::read_to_string(stem.with_extension("rs")).or_else(|_| fs::read_to_string(stem.join("mod.rs")));
        let mut file = SourceFile::default();
        file.visit_file(&syn::parse_file(&text.unwrap()).unwrap());
        unread.extend(file.submodules.iter().map(|name| [&module[..], std::slice::from_ref(name)].concat()));
        files.insert(module, file);
    }
    assert!(files.len() > 100, "only {} files were found", files.len());
    files
}

/// Which module names which. `depth` cuts their paths short: at 1, each folder of `src/` counts as one.
fn imports(depth: usize) -> Graph {
    let (files, mut graph) = (source_files(), Graph::new());
    for (module, file) in &files {
        for path in &file.paths {
            let parents = path.iter().take_while(|segment| *segment == "super").count();
            let mut target = match path[0].as_str() {
                "crate" => path[1..].to_vec(),
                "self" if path.len() > 1 => [&module[..], &path[1..]].concat(),
                "super" => [&module[..module.len() - parents], &path[parents..]].concat(),
                first if path.len() > 1 && file.submodules.iter().any(|name| name == first) => {
                    [&module[..], path].concat()
                }
                _ => continue,
            };
            while !files.contains_key(&target) {
                target.pop();
            }
            let [from, to] = [module, &target].map(|path| path[..path.len().min(depth)].join("::"));
            if from != to {
                graph.entry(from).or_default().insert(to);
            }
        }
    }
    graph
}

/// The modules that are part of a circle, or lie between two.
fn in_circles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|others| others.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn no_files_and_no_folders_import_each_other_in_a_circle() {
    for depth in [1, usize::MAX] {
        let mut graph = imports(depth);
        assert_eq!(in_circles(graph.clone()), Graph::new());
        graph.entry("snapshot".into()).or_default().insert("controller".into());
        assert!(in_circles(graph).contains_key("controller"), "a planted circle was not found");
    }
}

/// The anchor that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().trim().replace(' ', "-").to_lowercase()
}

/// A page without its blocks of code, in which a comment would read as a heading.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

#[test]
fn the_docs_build_and_push_the_image_that_the_chart_runs() {
    for page in ["README.md", "docs/install.md"] {
        let text = fs::read_to_string(page).unwrap();
        let tags: Vec<_> = text.split("$IMAGE:").skip(1).collect();
        assert!(tags.len() >= 2 && tags.iter().all(|tag| tag.starts_with(env!("CARGO_PKG_VERSION"))), "{page}");
    }
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let folders = [".", "docs", "docs/guides", "docs/probes", "examples", "tests", "tests/released"];
    let files = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    let (link, mut checked, mut broken) =
        (regex::Regex::new(r"\]\(([^):#\s]*)(?:#([^)]*))?\)").unwrap(), 0, Vec::new());
    for page in files.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for found in link.captures_iter(&prose(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            let has = |wanted: &str| prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !target.exists() || found.get(2).is_some_and(|wanted| !has(wanted.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            checked += 1;
        }
    }
    assert!(checked > 200 && broken.is_empty(), "of {checked} links, these are broken: {broken:#?}");
}
