//! Keeps the imports of the published crates as `docs/architecture.md` describes them.
//!
//! `paths` finds the paths that one file names, `imports` resolves them to files, and `rules` judges
//! the result. `examples` tries all three on small crates whose faults are known.

mod examples;
mod imports;
mod paths;
mod rules;

use std::path::Path;

use imports::Import;

fn imports_of(package: &str) -> Vec<Import> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../crates/{package}/src"));
    let imports = imports::read(&|file| std::fs::read_to_string(folder.join(file)).ok());
    assert!(!imports.is_empty(), "no imports were found in {package}");
    imports
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn no_files_of_tower_weir_import_each_other_in_a_circle() {
    assert_none(&rules::circles(&imports_of("tower-weir")));
}

#[test]
fn no_files_of_tower_weir_redis_import_each_other_in_a_circle() {
    assert_none(&rules::circles(&imports_of("tower-weir-redis")));
}

#[test]
fn no_files_of_tower_weir_reqwest_import_each_other_in_a_circle() {
    assert_none(&rules::circles(&imports_of("tower-weir-reqwest")));
}

#[test]
fn folders_import_only_those_below_them() {
    assert_none(&rules::against_the_order(&imports_of("tower-weir")));
}

#[test]
fn no_layer_imports_another() {
    assert_none(&rules::between_layers(&imports_of("tower-weir")));
}
