//! Watching a response's body to its end, for all layers at once.
//!
//! A [`Watch`] is a body that passes its source's frames on unchanged, but for a usage event that
//! only we asked for. It shows each to a reader,
//! which knows the provider's format, and tells its observers when the call is over: at the stream's
//! terminal event, at the end of the body, at an error, or when it is dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::Instant;

use super::asked_usage::AskedUsage;
use crate::body::{Body, BodyError, BodyErrorKind, Joined, Polled};
use crate::call::upload::Upload;
use crate::provider::{Advice, Ending, Fault, Reader, UsageEventFilter, Verdict, grpc};

/// Follows a body. Observers are told in the order in which they were added: innermost first.
pub(crate) trait Observer: Send {
    fn data(&mut self, _: &Bytes) {}

    /// Called once, when the call is over. More data may follow a stream's terminal event.
    fn end(&mut self, ending: &Ending);

    /// Called after `end`, if the body closed by itself and with nothing but data.
    fn close(&mut self) {}
}

pub(super) struct Watch {
    pub(super) source: Body,
    pub(super) reader: Reader,
    /// Set while a usage event that only we asked for may still come. The reader alone sees that.
    pub(super) filter: Option<UsageEventFilter>,
    pub(super) usage_from_below: Option<AskedUsage>,
    /// What has been read and not yet handed on.
    pub(super) ahead: Joined,
    /// When a layer first held the response back, so that two layers do not each take the time.
    pub(super) held_at: Option<Instant>,
    /// When the call must end, even if nobody is reading.
    pub(super) deadline: Option<Instant>,
    /// The request's body, if the caller streams it.
    pub(super) upload: Option<Arc<Upload>>,
    /// The reader has had its chance to pass on the data that came before an error.
    has_yielded: bool,
    /// Set once the call is over, and the observers have been told.
    pub(super) ending: Option<Ending>,
    /// Set once the source is finished, to the trailers or the error that are still to go out.
    last: Option<Polled>,
    observers: Vec<Box<dyn Observer>>,
}

impl Watch {
    pub(super) fn new(source: Body, reader: Reader) -> Self {
        let ahead = Joined::default();
        Self {
            source,
            reader,
            filter: None,
            usage_from_below: None,
            ahead,
            held_at: None,
            deadline: None,
            upload: None,
            has_yielded: false,
            ending: None,
            last: None,
            observers: Vec::new(),
        }
    }

    pub(super) fn observe(&mut self, mut observer: Box<dyn Observer>) {
        if self.ahead.len() > 0 {
            observer.data(&Bytes::copy_from_slice(self.ahead.as_slice()));
        }
        if let Some(ending) = &self.ending {
            observer.end(ending);
        }
        self.observers.push(observer);
    }

    /// True if all of the body is in `ahead`.
    pub(super) fn is_all_ahead(&self) -> bool {
        matches!(self.last, Some(None))
    }

    /// The error that the body will end with, if it has been met.
    pub(super) fn error(&self) -> Option<&BodyError> {
        self.last.as_ref()?.as_ref()?.as_ref().err()
    }

    /// Reads ahead for as long as `wants_more` says.
    pub(super) fn poll_ahead(
        &mut self,
        cx: &mut Context<'_>,
        wants_more: impl Fn(&Self) -> bool,
    ) -> Poll<()> {
        while self.last.is_none() && wants_more(self) {
            if let Some(data) = ready!(self.poll_source(cx)) {
                self.ahead.push(data);
            }
        }
        Poll::Ready(())
    }

    /// The next data, or nothing once `last` is set.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        match ready!(Pin::new(&mut self.source).poll_frame(cx)).map(|r| r.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                let is_over = self.reader.data(&data);
                let data = self.filtered(data, is_over || self.source.is_end_stream());
                self.observers.iter_mut().for_each(|observer| observer.data(&data));
                if is_over {
                    self.conclude(None);
                }
                // A server that has sent the promised length does not poll again.
                if self.source.is_end_stream() {
                    self.close(None);
                }
                return Poll::Ready(Some(data));
            }
            Some(Ok(Err(frame))) => self.close(frame.into_trailers().ok()),
            Some(Err(error)) => self.fail(error),
            None => self.close(None),
        }
        Poll::Ready(None)
    }

    /// The part of `data` that may pass on now. With `is_last`, nothing is held back any longer.
    fn filtered(&mut self, data: Bytes, is_last: bool) -> Bytes {
        let Some(filter) = &mut self.filter else { return data };
        let passed = filter.push(data);
        match self.filter.take_if(|_| is_last).map(UsageEventFilter::flush) {
            Some(rest) if !rest.is_empty() => [passed, rest].concat().into(),
            _ => passed,
        }
    }

    /// Lets out the start of an event that the filter holds, when the source has ended within it.
    fn flush_filter(&mut self) {
        if self.filter.is_some() {
            let rest = self.filtered(Bytes::new(), true);
            self.observers.iter_mut().for_each(|observer| observer.data(&rest));
            self.ahead.push(rest);
        }
    }

    fn close(&mut self, trailers: Option<HeaderMap>) {
        self.flush_filter();
        self.source = Body::empty();
        if let Some(trailers) = &trailers {
            self.reader.trailers(trailers);
        }
        let last = if self.conclude(None).is_truncated {
            Some(Err(BodyErrorKind::Truncated.into()))
        } else {
            trailers.map(|trailers| Ok(Frame::trailers(trailers)))
        };
        if last.is_none() {
            self.observers.iter_mut().for_each(|observer| observer.close());
        }
        self.observers.clear();
        self.last = Some(last);
    }

    /// Ends the body with `error`, unless it has ended already.
    pub(super) fn interrupt(&mut self, error: BodyError) {
        if self.last.is_none() {
            self.fail(error);
        }
    }

    fn fail(&mut self, error: BodyError) {
        use BodyErrorKind::{Deadline, IdleTimeout, Lagged};
        self.flush_filter();
        self.source = Body::empty();
        let was_over = self.ending.is_some();
        let is_ours = matches!(error.kind(), Deadline | Lagged);
        self.conclude(Some(if is_ours { Verdict::Cancelled } else { Verdict::Failed }));
        self.observers.clear();
        self.last = Some(if was_over {
            None
        } else if self.reader.is_grpc() && matches!(error.kind(), Deadline | IdleTimeout) {
            let status = StatusCode::GATEWAY_TIMEOUT;
            Some(Ok(Frame::trailers(grpc::failure(status, &error.to_string(), Advice::default()))))
        } else {
            Some(Err(error))
        });
    }

    fn conclude(&mut self, interruption: Option<Verdict>) -> &Ending {
        self.ending.get_or_insert_with(|| {
            let mut ending = self.reader.end(interruption);
            if let Some(upload) = &self.upload {
                blame_upload(&mut ending, upload);
            }
            self.usage_from_below.iter().for_each(|usage| usage.correct(&mut ending));
            self.observers.iter_mut().for_each(|observer| observer.end(&ending));
            ending
        })
    }
}

/// A provider that gives up on a request whose body does not come has not failed.
pub(super) fn blame_upload(ending: &mut Ending, upload: &Upload) {
    if ending.verdict == Verdict::Failed && upload.is_at_fault() {
        ending.fault = Some(Fault::UPLOAD);
    }
}

impl http_body::Body for Watch {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        while self.ahead.len() == 0 && self.last.is_none() {
            let is_filtered = self.filter.is_some();
            // A frame of which the filter has let nothing pass is no frame for the caller.
            let data =
                ready!(self.poll_source(cx)).filter(|data| !(is_filtered && data.is_empty()));
            if let Some(data) = data {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        if self.ahead.len() > 0 {
            let ahead = std::mem::take(&mut self.ahead).into_bytes();
            return Poll::Ready(Some(Ok(Frame::data(ahead))));
        }
        // A server such as hyper drops what it has not yet written when a body fails. It writes
        // when the body is pending, so that has to come first.
        if self.error().is_some() && !std::mem::replace(&mut self.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.last.as_mut().and_then(Option::take))
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.len() == 0 && self.is_all_ahead()
    }

    fn size_hint(&self) -> SizeHint {
        match self.source.size_hint().exact() {
            Some(rest) if self.filter.is_none() && !matches!(self.last, Some(Some(_))) => {
                SizeHint::with_exact(rest.saturating_add(self.ahead.len() as u64))
            }
            _ => SizeHint::default(),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // The source may be watched too, and what lies further in ends first.
        self.source = Body::empty();
        self.conclude(Some(Verdict::Cancelled));
    }
}
