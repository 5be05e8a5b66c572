//! What the keys of a request can mean, and what one scan of it gathers.
//!
//! A vocabulary maps its own names to these meanings. The scan in `request/` acts on the meanings
//! alone, so it is the same for every API.

use crate::provider::bill::Billing;
use crate::provider::json::{Field, Object};
use crate::provider::text;
use crate::provider::tokens::Tokens;

/// What a key at the top level of a request holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestKey {
    /// Input for the model, in any shape.
    Prompt,
    Model,
    /// Whether the answer is to be streamed.
    Stream,
    /// The most tokens that one choice may have.
    OutputCap,
    /// How many choices are generated.
    Choices,
    Temperature,
    /// An object of further settings, for `Vocabulary::read_options`.
    Options,
    /// A list of tools, whose JSON is input too. `Vocabulary::tool_kind` says what each does.
    Tools,
    /// The schema of the answer, whose JSON is input too.
    Schema,
    /// The caller's name for the calls that share a prefix, which the provider caches together.
    CacheKey,
    /// The name of input that the provider keeps.
    StoredInput,
    /// Something at the provider that the call reads and may change.
    State,
    /// Whether the provider goes on with the call after its response has ended.
    Background,
    /// The service tier to be served in, as a name or as an object whose `type` is the name.
    Tier,
    /// Models that the provider may use in place of the request's own, at their own prices.
    OtherModels,
    /// A mark that asks for the prompt to be written to the provider's cache.
    CacheMark,
    /// Settings that make the provider search.
    Search,
}

/// What a key within a prompt holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartKey {
    /// Text, or further parts. An unknown key means this too, and naming one only saves time.
    Content,
    /// The speaker of a message, which shows that a message starts here.
    Role,
    /// The type of a part.
    Type,
    /// The id of an item. An item that has one, and no content, stands for one that the provider keeps.
    Id,
    /// Text about an item, which is not its content.
    Remark,
    /// An item, though it stands in no list of them.
    Item,
    /// The arguments or the result of a tool, whose keys are the caller's own and name nothing stored.
    ToolData,
    /// An image, a recording or a file, or a list of them.
    Media,
    /// The name of media that the provider keeps.
    StoredMedia,
    /// Media if it is a string, and the name of stored media if it is an object.
    MediaOrStored,
    /// Either base64 or text, which only the value can tell.
    Data,
    /// An object that says where media are found.
    Source,
    /// Media if it stands directly in a [`Self::Source`], and otherwise text.
    Url,
    /// Earlier reasoning that is encrypted or signed, so that only its maker can read it.
    Sealed,
    /// A mark that asks for the prompt so far to be written to the provider's cache.
    CacheMark,
    /// Something that the model is not shown as text.
    Ignored,
}

/// What a tool does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ToolKind {
    /// The caller runs it. The model only asks for that.
    Own,
    /// The provider searches with it, so the answer depends on the moment.
    Searches,
    /// The same, in files that this host keeps.
    SearchesStored,
    /// The provider runs it, and it may have effects.
    Acts,
}

/// How long a provider is asked to keep a prompt in its cache. The longer costs more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CacheLifetime {
    Minutes,
    Hour,
}

/// The size of a prompt.
#[derive(Default)]
pub(crate) struct Prompt {
    /// The weight of its text, in the unit of `text::weight`.
    pub(crate) text: u64,
    /// The tokens that its media are taken to cost.
    pub(crate) media: u64,
    /// It names a file or an item that the provider keeps.
    pub(crate) has_reference: bool,
    /// It has reasoning that only the host which made it can read.
    pub(crate) has_sealed_part: bool,
    /// The longest lifetime that a mark for the provider's cache asks for.
    pub(crate) cache_write: Option<CacheLifetime>,
}

impl Prompt {
    /// Notes a mark for the provider's cache, which may name a lifetime of `"1h"`.
    pub(crate) fn note_cache_mark(&mut self, mark: Field<'_>) {
        let is_hour = mark.raw().contains(r#""1h""#);
        let lifetime = if is_hour { CacheLifetime::Hour } else { CacheLifetime::Minutes };
        self.cache_write = self.cache_write.max(mark.has_substance().then_some(lifetime));
    }
}

/// What the scan of a request has found.
#[derive(Default)]
pub(crate) struct RequestFields<'a> {
    pub(crate) model: Field<'a>,
    /// The path names the model.
    pub(crate) has_model_in_path: bool,
    pub(crate) stream: Field<'a>,
    pub(crate) tier: Field<'a>,
    /// It asks for a stream to report its usage.
    pub(crate) asks_for_usage: bool,
    pub(crate) prompt: Prompt,
    pub(crate) has_tools: bool,
    /// The provider does work of its own for it, such as running a tool or compacting the prompt.
    pub(crate) has_provider_tools: bool,
    /// The most tokens that one choice may have.
    pub(crate) cap: Option<u64>,
    /// How many choices are asked for, or zero if the request does not say.
    pub(crate) choices: u64,
    pub(crate) temperature: Option<f64>,
    /// It has a prompt under the key of any API.
    pub(crate) has_prompt: bool,
    /// It has a prompt under a key that its own dialect expects.
    pub(crate) has_own_prompt: bool,
    /// The model will read input that is not in the request.
    pub(crate) has_input_elsewhere: bool,
    /// It refers to something that only this host keeps.
    pub(crate) has_stored_input: bool,
    /// Sending it twice could do something twice.
    pub(crate) is_stateful: bool,
    /// The provider goes on with it after its response has ended.
    pub(crate) is_background: bool,
    /// Its answer depends on the moment, or it is sent only to warm the provider's cache.
    pub(crate) is_perishable: bool,
}

impl<'a> RequestFields<'a> {
    /// Takes `value` as the service tier. A request may have two keys for that, and one that asks
    /// for nothing special must not hide the other.
    pub(crate) fn note_tier(&mut self, value: Field<'a>) {
        let name = Object::of(value).get("type").or(value);
        if name.unescaped_text().is_some_and(|name| !Billing::is_standard_tier(name)) {
            self.tier = name;
        }
    }

    /// Takes `value` as the output cap, if it makes sense as one.
    pub(crate) fn note_cap(&mut self, value: Field<'_>) {
        self.cap = value.count().or(self.cap);
    }

    /// Takes `value` as the number of choices, unless another field asks for more.
    pub(crate) fn note_choices(&mut self, value: Field<'_>) {
        self.choices = self.choices.max(value.count().unwrap_or(0));
    }

    /// Takes `value` as the temperature, if it is a number.
    pub(crate) fn note_temperature(&mut self, value: Field<'_>) {
        self.temperature = value.number().or(self.temperature);
    }

    /// Notes the schema of the answer, which the model is shown as it is written.
    pub(crate) fn note_schema(&mut self, schema: Field<'_>) {
        self.prompt.text += text::weight(schema.raw().as_bytes());
    }

    /// Notes a tool. What the provider's own tools bring in is input too.
    pub(crate) fn note_tool(&mut self, kind: ToolKind) {
        self.has_tools = true;
        self.has_provider_tools |= kind != ToolKind::Own;
        self.has_input_elsewhere |= kind != ToolKind::Own;
        self.is_perishable |= matches!(kind, ToolKind::Searches | ToolKind::SearchesStored);
        self.has_stored_input |= kind == ToolKind::SearchesStored;
        self.is_stateful |= kind == ToolKind::Acts;
    }

    /// Notes that the model will read input which the provider keeps.
    pub(crate) fn note_stored_input(&mut self) {
        self.has_stored_input = true;
        self.has_input_elsewhere = true;
    }
}

/// What a dialect knows of a request better than the scan does.
#[derive(Default)]
pub(crate) struct Overrides {
    pub(crate) model: Option<String>,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) is_stateful: Option<bool>,
}
