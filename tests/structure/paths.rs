//! Finds the modules that one source file declares, and the paths that it names.
//!
//! A path counts wherever it stands: in a `use` item, in code, or among the tokens of a macro. It
//! does not count in a comment, in a visibility such as `pub(in crate::a)`, or under `#[cfg(test)]`.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Meta, Token, UseTree};

/// The names from the crate's root to a module. The root itself has none.
pub type Module = Vec<String>;

/// A path as it is written, which may lead out of the crate.
pub struct WrittenPath {
    /// The module in which it stands, which may be an inline one.
    pub within: Module,
    pub segments: Vec<String>,
}

#[derive(Default)]
pub struct Contents {
    /// The modules that are declared as `mod name;`, and so have files of their own.
    pub declared: Vec<Module>,
    pub paths: Vec<WrittenPath>,
}

/// Reads the source of `module`.
pub fn scan(module: &Module, source: &str) -> syn::Result<Contents> {
    let file = syn::parse_file(source)?;
    let mut scanner = Scanner { module: module.clone(), found: Contents::default() };
    if !file.attrs.iter().any(is_cfg_test) {
        scanner.visit_file(&file);
    }
    Ok(scanner.found)
}

struct Scanner {
    /// The module that is being visited.
    module: Module,
    found: Contents,
}

impl Scanner {
    fn note(&mut self, segments: Vec<String>) {
        self.found.paths.push(WrittenPath { within: self.module.clone(), segments });
    }

    /// Notes each leaf of a tree such as `a::{b, c::*}`.
    fn scan_use_tree(&mut self, mut segments: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(path) => {
                segments.push(path.ident.to_string());
                self.scan_use_tree(segments, &path.tree);
            }
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                segments.push(ident.to_string());
                self.note(segments);
            }
            UseTree::Glob(_) => self.note(segments),
            UseTree::Group(group) => {
                for item in &group.items {
                    self.scan_use_tree(segments.clone(), item);
                }
            }
        }
    }

    /// A macro's tokens need not be valid Rust, so this looks for names that are joined by `::`.
    fn scan_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = tokens.as_slice();
        while let [first, ..] = rest {
            let length = path_length(rest);
            if length > 1 {
                // As a `use` tree, since that is the one kind of path that may end in braces.
                let path = TokenStream::from_iter(rest[..length].iter().cloned());
                if let Ok(tree) = syn::parse2(path) {
                    self.scan_use_tree(Vec::new(), &tree);
                }
            } else if let TokenTree::Group(group) = first
                && !is_visibility(group.stream())
            {
                self.scan_tokens(group.stream());
            }
            rest = &rest[length..];
        }
    }
}

/// Implements each method of [`Visit`] so that it passes over what is only for tests.
macro_rules! unless_test_only {
    ($($method:ident: $node:ty),* $(,)?) => {$(
        fn $method(&mut self, node: &'ast $node) {
            if !is_test_only(node) {
                visit::$method(self, node);
            }
        }
    )*};
}

impl<'ast> Visit<'ast> for Scanner {
    unless_test_only! {
        visit_item: syn::Item,
        visit_impl_item: syn::ImplItem,
        visit_trait_item: syn::TraitItem,
        visit_field: syn::Field,
        visit_field_value: syn::FieldValue,
        visit_variant: syn::Variant,
        visit_stmt: syn::Stmt,
        visit_arm: syn::Arm,
    }

    fn visit_item_mod(&mut self, item: &'ast syn::ItemMod) {
        self.module.push(item.ident.to_string());
        if item.content.is_none() {
            self.found.declared.push(self.module.clone());
        }
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.scan_use_tree(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        // A lone name is a variable or an item, even if a module has the same name.
        if path.leading_colon.is_none() && path.segments.len() > 1 {
            self.note(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        self.visit_path(&call.path);
        self.scan_tokens(call.tokens.clone());
    }

    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}
}

/// How many of the first tokens make up one path. It is 1 if they make up none.
fn path_length(tokens: &[TokenTree]) -> usize {
    let mut length = 1;
    while let [TokenTree::Ident(_), TokenTree::Punct(a), TokenTree::Punct(b), next, ..] =
        &tokens[length - 1..]
    {
        let goes_on = match next {
            TokenTree::Ident(_) => true,
            TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
            _ => false,
        };
        if a.as_char() != ':' || b.as_char() != ':' || !goes_on {
            break;
        }
        length += 3;
    }
    length
}

/// Whether these are the tokens in the parentheses of `pub(in ...)`.
fn is_visibility(tokens: TokenStream) -> bool {
    matches!(tokens.into_iter().next(), Some(TokenTree::Ident(first)) if first == "in")
}

/// The kinds of node share no way to get their attributes, so these are read from the tokens.
fn is_test_only(node: &impl ToTokens) -> bool {
    let leading_attributes = |input: ParseStream| {
        let attributes = Attribute::parse_outer(input)?;
        input.parse::<TokenStream>()?;
        Ok(attributes)
    };
    let attributes = leading_attributes.parse2(node.to_token_stream());
    attributes.expect("a node that has been parsed parses again").iter().any(is_cfg_test)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute.parse_args().is_ok_and(|condition| needs_test(&condition))
}

/// Whether a condition holds only in tests. `any(test, ...)` may hold in a user's build too.
fn needs_test(condition: &Meta) -> bool {
    match condition {
        Meta::Path(name) => name.is_ident("test") || name.is_ident("doctest"),
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|conditions| conditions.iter().any(needs_test)),
        _ => false,
    }
}
