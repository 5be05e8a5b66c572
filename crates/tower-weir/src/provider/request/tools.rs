//! Telling the caller's own tools from those that run at the provider.
//!
//! Providers add tools all the time, so no list of those that act could stay complete. The
//! vocabularies list the harmless ones instead, and any other tool is taken to act. The price of
//! being wrong is then a missed cache hit or retry, and never an action that is done twice.

use crate::provider::interface::{RequestFields, ToolKind, Vocabularies};
use crate::provider::json::edit::each_field;
use crate::provider::json::{Field, Object};

/// Notes what each tool in a list does. A lone tool may stand in place of the list.
pub(super) fn note_tools(
    tools: Field<'_>,
    vocabularies: Vocabularies,
    fields: &mut RequestFields<'_>,
) {
    let mut note = |name: &str| {
        let kind = vocabularies.iter().find_map(|vocabulary| (vocabulary.tool_kind)(name));
        fields.note_tool(kind.unwrap_or(ToolKind::Acts));
    };
    for tool in tools.items().chain(tools.is_object().then_some(tools)) {
        let object = Object::of(tool);
        if let Some(kind) = object.get("type").or(tool).text() {
            note(&kind);
        } else if !object.get("name").is_set() {
            // It is not a bare function either, so each of its keys names a tool.
            each_field(tool.raw().as_bytes(), |key, value| {
                if value != "null" {
                    note(key);
                }
                Some(())
            });
        }
    }
}
