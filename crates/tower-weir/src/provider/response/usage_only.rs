//! Reading the usage, and nothing else, of the answer to a request that we could not read.
//!
//! Such a request is for an API that we do not know, or has a body that we cannot see into. APIs for
//! images, audio and ranking report their usage in the same names as those for text, so the answer
//! is split and read as usual. But we cannot be sure how it should end or fail, so nothing that is
//! found here bears on its verdict.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::ending::Ending;
use super::progress::Progress;
use crate::provider::advice;
use crate::provider::framing::{Framing, Splitter};
use crate::provider::request::Summary;
use crate::provider::verdict::Verdict;

pub(super) struct UsageReader {
    splitter: Splitter,
    progress: Progress,
}

impl UsageReader {
    /// `None` for a body that cannot have a usage in it, such as a recording.
    pub(super) fn new(headers: &HeaderMap, request: &Summary) -> Option<Box<Self>> {
        let content_type = advice::header(headers, CONTENT_TYPE.as_str()).unwrap_or_default();
        let (dialect, is_json) = (request.format.dialect(), Framing::is_json(content_type));
        let may_be_read = is_json || request.format.is_understood();
        let framing = Framing::of_content_type(content_type)
            .or_else(|| may_be_read.then(|| dialect.framing(request.is_stream, is_json)))?;
        let mut progress = Progress::new(request, framing == Framing::Document);
        progress.counts = dialect.usage_in_headers(headers);
        progress.billing.note_tier(dialect.tier_in_headers(headers));
        Some(Box::new(Self { splitter: Splitter::new(framing), progress }))
    }

    pub(super) fn data(&mut self, bytes: &[u8]) {
        self.splitter.push(bytes, &mut self.progress);
    }

    /// Adds the usage to `ending`, if the answer has reported one or has shown generated text.
    pub(super) fn end(mut self, ending: &mut Ending) {
        let seen = &mut self.progress;
        self.splitter.flush(seen);
        seen.catch_up();
        seen.drop_absurd_usage();
        let is_final = ending.verdict == Verdict::Success || seen.saw_terminal;
        if seen.counts.is_any() || seen.generated > 0 {
            let usage = seen.usage(is_final);
            // With no estimate of the request, a missing count of input would pass for zero.
            let lacks_input = usage.input_tokens() == 0 && usage.audio_seconds() == 0;
            ending.usage = Some(if lacks_input { usage.into_estimate() } else { usage });
            ending.billing = seen.take_billing();
            ending.model = seen.model.take();
        }
    }
}
