//! The rules for imports. Each returns a description of every fault that it finds.

use std::collections::{BTreeSet, VecDeque};

use crate::imports::{File, Import};

/// The folders of `tower-weir`. Each may import those that come after it.
const ORDER: [&str; 11] = [
    "stack",
    "layers",
    "fleet",
    "admission",
    "wait",
    "endpoint",
    "call",
    "money",
    "provider",
    "body",
    "support",
];

/// The client stands apart from the layers. It imports only these, and no folder imports it.
const BELOW_CLIENT: [&str; 2] = ["body", "support"];

/// Names a shortest circle through each file that is in one, so that a tangle reads as small parts.
pub fn circles(imports: &[Import]) -> Vec<String> {
    let mut faults = Vec::new();
    let mut named = BTreeSet::new();
    let files: BTreeSet<_> = imports.iter().map(|import| import.from.name.as_str()).collect();
    for file in files {
        if named.contains(file) {
            continue;
        }
        let Some(circle) = shortest_circle(imports, file) else { continue };
        let members: Vec<_> = circle.iter().map(|import| import.from.name.as_str()).collect();
        let mut fault = format!("circle: {} -> {file}", members.join(" -> "));
        for import in circle {
            fault += &format!("\n    {import}");
        }
        faults.push(fault);
        named.extend(members);
    }
    faults
}

/// A breadth-first search for a chain of imports that leads from `start` back to it.
fn shortest_circle<'a>(imports: &'a [Import], start: &str) -> Option<Vec<&'a Import>> {
    let mut reached = BTreeSet::new();
    let mut chains: VecDeque<Vec<&Import>> = VecDeque::from([Vec::new()]);
    while let Some(chain) = chains.pop_front() {
        let end = chain.last().map_or(start, |import| &import.to.name);
        for import in imports.iter().filter(|import| import.from.name == end) {
            let mut longer = chain.clone();
            longer.push(import);
            if import.to.name == start {
                return Some(longer);
            }
            if reached.insert(&import.to.name) {
                chains.push_back(longer);
            }
        }
    }
    None
}

/// The imports that do not run down [`ORDER`]. A folder that is missing there can have none.
pub fn against_the_order(imports: &[Import]) -> Vec<String> {
    let faults = imports.iter().filter(|import| !runs_down(import));
    faults.map(|import| format!("not down the order of the folders: {import}")).collect()
}

fn runs_down(import: &Import) -> bool {
    // The crate's root exports from every folder, and so stands above them all.
    let Some(from) = folder_of(&import.from) else { return true };
    let Some(to) = folder_of(&import.to) else { return false };
    if from == to {
        return true;
    }
    if from == "client" {
        return BELOW_CLIENT.contains(&to);
    }
    ORDER.iter().skip_while(|&&folder| folder != from).any(|&folder| folder == to)
}

/// `None` for `lib.rs`.
fn folder_of(file: &File) -> Option<&str> {
    file.module.first().map(String::as_str)
}

/// The imports from one layer into another.
pub fn between_layers(imports: &[Import]) -> Vec<String> {
    let crosses = |import: &&Import| match (layer_of(&import.from), layer_of(&import.to)) {
        (Some(from), Some(to)) => from != to,
        _ => false,
    };
    let faults = imports.iter().filter(crosses);
    faults.map(|import| format!("one layer imports another: {import}")).collect()
}

fn layer_of(file: &File) -> Option<&str> {
    match file.module.as_slice() {
        [folder, layer, ..] if folder == "layers" => Some(layer),
        _ => None,
    }
}
