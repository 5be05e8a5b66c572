//! Which files of a crate import which.
//!
//! A path that begins with `crate`, `super`, `self` or the name of a child module imports the file
//! of its longest prefix that is a module. Re-exports are not followed: `crate::Body` imports
//! `lib.rs`. Declaring a module imports nothing.

use std::collections::BTreeMap;
use std::fmt;

use crate::paths::{self, Module, WrittenPath};

/// A source file.
#[derive(Clone)]
pub struct File {
    /// Its path below `src/`.
    pub name: String,
    pub module: Module,
}

/// One file's use of another.
pub struct Import {
    pub from: File,
    pub to: File,
    /// The first path by which it does so.
    pub path: String,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} imports {}, as `{}`", self.from.name, self.to.name, self.path)
    }
}

/// Gives the text of the file with this path below `src/`, if there is one.
pub type Sources<'a> = dyn Fn(&str) -> Option<String> + 'a;

/// Follows the declarations of modules from `lib.rs`. Returns one import for each pair of files.
pub fn read(sources: &Sources) -> Vec<Import> {
    let mut files = BTreeMap::new();
    let mut written = Vec::new();
    let mut unread = vec![Module::new()];
    while let Some(module) = unread.pop() {
        let (name, source) = file_names(&module)
            .into_iter()
            .find_map(|name| sources(&name).map(|source| (name, source)))
            .unwrap_or_else(|| panic!("the module {module:?} has no file"));
        let contents =
            paths::scan(&module, &source).unwrap_or_else(|error| panic!("{name}: {error}"));
        unread.extend(contents.declared);
        written.extend(contents.paths);
        files.insert(module.clone(), File { name, module });
    }

    let mut imports = BTreeMap::new();
    for path in written {
        let from = file_of(&files, &path.within);
        let to = file_of(&files, &from_the_root(&path));
        if from.name != to.name {
            imports.entry([&from.name, &to.name]).or_insert_with(|| Import {
                from: from.clone(),
                to: to.clone(),
                path: path.segments.join("::"),
            });
        }
    }
    imports.into_values().collect()
}

/// Where a module's source may be.
fn file_names(module: &Module) -> Vec<String> {
    if module.is_empty() {
        return vec!["lib.rs".to_owned()];
    }
    let stem = module.join("/");
    vec![format!("{stem}.rs"), format!("{stem}/mod.rs")]
}

/// A path into another crate, such as `std::fmt`, comes out as an item of the module in which it
/// stands. So it resolves to that module's own file, and is no import.
fn from_the_root(path: &WrittenPath) -> Vec<String> {
    let mut names = path.within.clone();
    for segment in &path.segments {
        match segment.as_str() {
            "crate" => names.clear(),
            "super" => _ = names.pop(),
            "self" => {}
            _ => names.push(segment.clone()),
        }
    }
    names
}

/// The file of the longest prefix of `names` that has one.
fn file_of<'a>(files: &'a BTreeMap<Module, File>, names: &[String]) -> &'a File {
    let longest = (0..=names.len()).rev().find_map(|length| files.get(&names[..length]));
    longest.expect("the empty prefix is lib.rs")
}
