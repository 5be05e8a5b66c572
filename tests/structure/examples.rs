//! Small crates whose faults are known. Without them, a check that saw nothing would pass too.

use std::collections::BTreeMap;

use crate::imports::{self, Import};
use crate::rules;

/// The imports of a crate with these files, by name. Any other module is an empty `mod.rs`.
fn imports_in<const N: usize>(files: [(&str, &str); N]) -> Vec<Import> {
    let files = BTreeMap::from(files);
    imports::read(&|name| match files.get(name) {
        Some(source) => Some((*source).to_owned()),
        None => name.ends_with("/mod.rs").then(String::new),
    })
}

/// The files that `a/one.rs` imports, if it has this source.
fn imported_by(source: &str) -> Vec<String> {
    let imports = imports_in([
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod one; mod two;"),
        ("a/one.rs", source),
        ("a/two.rs", ""),
        ("b.rs", ""),
    ]);
    imports.into_iter().map(|import| import.to.name).collect()
}

#[test]
fn a_path_imports_the_file_of_its_longest_module_prefix() {
    for (source, file) in [
        ("use crate::a::two::Item;", "a/two.rs"),
        ("use super::two::{self, Item as Other};", "a/two.rs"),
        ("use super::Item;", "a/mod.rs"),
        ("use super::*;", "a/mod.rs"),
        ("use crate::Item;", "lib.rs"),
        ("use super::super::b;", "b.rs"),
        ("mod inline { use super::super::two::Item; }", "a/two.rs"),
        ("fn f() -> Vec<crate::b::Item> {}", "b.rs"),
        ("fn f() { super::two::Item::new(); }", "a/two.rs"),
        ("fn f() { assert!(g(crate::b::h::<u8>())); }", "b.rs"),
        ("crate::b::make! {}", "b.rs"),
        ("macro_rules! m { () => { $crate::b::Item } }", "b.rs"),
        ("macro_rules! m { () => { use $crate::{b::Item}; } }", "b.rs"),
        ("#[cfg(any(test, unix))] use crate::b::Item;", "b.rs"),
        ("#[cfg(not(test))] use crate::b::Item;", "b.rs"),
    ] {
        assert_eq!(imported_by(source), [file], "{source}");
    }
}

#[test]
fn tests_comments_visibilities_and_other_crates_are_no_imports() {
    for source in [
        "#[cfg(test)] use crate::b::Item;",
        "#[cfg(all(test, unix))] mod tests { use crate::b::Item; }",
        "impl Item { #[cfg(test)] fn f(_: crate::b::Item) {} }",
        "#![cfg(test)] use crate::b::Item;",
        "/// See [`crate::b::Item`].\nfn f() {}",
        "pub(in crate::a) struct Item;",
        "make! { pub(in crate::a) struct Item; }",
        "use std::b::Item; use b::Item;",
        "mod inline { use super::*; }",
    ] {
        assert!(imported_by(source).is_empty(), "{source}");
    }
}

#[test]
fn a_circle_is_named_with_the_paths_that_make_it() {
    let imports = imports_in([
        ("lib.rs", "mod a;"),
        ("a/mod.rs", "mod one; mod two; pub use one::One;"),
        ("a/one.rs", "use super::two::Two;"),
        ("a/two.rs", "use super::One;"),
    ]);
    let expected = "circle: a/mod.rs -> a/one.rs -> a/two.rs -> a/mod.rs
    a/mod.rs imports a/one.rs, as `one::One`
    a/one.rs imports a/two.rs, as `super::two::Two`
    a/two.rs imports a/mod.rs, as `super::One`";
    assert_eq!(rules::circles(&imports), [expected]);
}

#[test]
fn a_file_may_import_a_parent_that_only_declares_it() {
    let circles_with = |parent| {
        let files = [("lib.rs", parent), ("child.rs", "use super::Item;")];
        rules::circles(&imports_in(files)).len()
    };
    assert_eq!(circles_with("mod child;"), 0);
    assert_eq!(circles_with("mod child; fn f() { child::g() }"), 1);
}

#[test]
fn only_imports_down_the_order_are_allowed() {
    let is_allowed = |from: &str, to: &str| {
        let imports = imports_in([
            ("lib.rs", "mod stack; mod call; mod body; mod client; mod unlisted;"),
            (&format!("{from}.rs"), &format!("use crate::{to};")),
        ]);
        rules::against_the_order(&imports).is_empty()
    };
    assert!(is_allowed("stack", "body"));
    assert!(is_allowed("client", "body"));
    assert!(!is_allowed("body", "call"));
    assert!(!is_allowed("body", "ExportedItem"));
    assert!(!is_allowed("client", "call"));
    assert!(!is_allowed("stack", "client"));
    assert!(!is_allowed("stack", "unlisted"));
    assert!(!is_allowed("unlisted", "body"));
}

#[test]
fn a_layer_may_import_its_own_files_but_not_another_layers() {
    let imports = imports_in([
        ("lib.rs", "mod layers;"),
        ("layers/mod.rs", "mod cache; mod retry; pub use cache::Cache;"),
        ("layers/cache/mod.rs", "mod entry; use entry::Entry;"),
        ("layers/cache/entry.rs", "use crate::layers::retry::Policy;"),
    ]);
    let expected = "one layer imports another: layers/cache/entry.rs imports layers/retry/mod.rs, \
        as `crate::layers::retry::Policy`";
    assert_eq!(rules::between_layers(&imports), [expected]);
}
