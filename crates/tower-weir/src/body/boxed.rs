//! The body itself, and its conversions from other bodies, which keep data in memory where it is.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tower::BoxError;

use super::error::BodyError;

/// What polling a body yields.
pub(crate) type Polled = Option<Result<Frame<Bytes>, BodyError>>;

/// The body of a request on its way to the inner service, and of every response.
///
/// Callers need not use it: the layers take a request with any [`http_body::Body`].
#[derive(Default)]
pub struct Body {
    content: Content,
    read: Option<ReadFlag>,
}

enum Content {
    Whole(Bytes),
    Stream {
        /// The mutex only makes the body `Sync`. Polling has `&mut` and does not lock it.
        frames: Mutex<UnsyncBoxBody<Bytes, BodyError>>,
        /// As of the last poll, so that asking after each frame takes no lock.
        is_over: bool,
    },
}

impl Default for Content {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl Body {
    /// Wraps any body, without copying its data.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let body = match downcast::<Self, _>(body) {
            Ok(body) => return body,
            Err(other) => other,
        };
        let body = match downcast::<String, _>(body) {
            Ok(text) => return text.into(),
            Err(other) => other,
        };
        let body = match downcast::<Full<Bytes>, _>(body) {
            Ok(full) => return unwrap_full(full).into(),
            Err(other) => other,
        };
        if body.is_end_stream() {
            return Self::empty();
        }
        let body = body.map_err(|error| BodyError::from_source(error.into()));
        Self::stream(AsBytes { inner: body })
    }

    pub(crate) fn stream(
        body: impl http_body::Body<Data = Bytes, Error = BodyError> + Send + 'static,
    ) -> Self {
        let (is_over, frames) = (body.is_end_stream(), Mutex::new(body.boxed_unsync()));
        Self { content: Content::Stream { frames, is_over }, read: None }
    }

    /// A body with nothing in it.
    pub fn empty() -> Self {
        Self::default()
    }

    /// What is left of a stream that has been sent.
    pub(crate) fn spent() -> Self {
        Self::stream(Self::empty())
    }

    /// Reads the body to its end.
    pub async fn bytes(self) -> Result<Bytes, BodyError> {
        Ok(self.collect().await?.to_bytes())
    }

    /// The whole content, if it is in memory. This does not count as reading it.
    ///
    /// A request whose body was never polled is taken as never sent. So an adaptor that sends
    /// these bytes must poll the body too, unless it knows that they did not leave.
    #[doc(hidden)]
    pub fn in_memory(&self) -> Option<&Bytes> {
        match &self.content {
            Content::Whole(bytes) => Some(bytes),
            Content::Stream { .. } => None,
        }
    }

    /// Returns a flag that is raised when the body is first polled.
    pub(crate) fn flag_reads(&mut self) -> ReadFlag {
        self.read.insert(ReadFlag::default()).clone()
    }

    pub(crate) fn mark_read(&mut self) {
        if let Some(flag) = self.read.take() {
            flag.0.store(true, Ordering::Release);
        }
    }
}

/// Tells whether anyone has begun to read a body.
#[derive(Clone, Default)]
pub(crate) struct ReadFlag(Arc<AtomicBool>);

impl ReadFlag {
    /// True if the body was dropped unread, so that nobody can ever have its content.
    pub(crate) fn is_dropped_unread(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && !self.0.load(Ordering::Acquire)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        self.mark_read();
        match &mut self.content {
            Content::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Content::Stream { frames, is_over } => {
                let polled = Pin::new(frames.get_mut()).poll_frame(cx);
                *is_over = frames.get_mut().is_end_stream();
                polled
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Whole(bytes) => bytes.is_empty(),
            Content::Stream { is_over, .. } => *is_over,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Stream { frames, .. } => frames.lock().size_hint(),
        }
    }
}

/// Never shows the content, which may be a prompt.
impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("len", &self.size_hint().exact()).finish_non_exhaustive()
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self { content: Content::Whole(bytes), read: None }
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}

pin_project_lite::pin_project! {
    /// Turns a body's data into `Bytes`. Unlike `map_frame`, it keeps the size hint.
    struct AsBytes<B> {
        #[pin]
        inner: B,
    }
}

impl<B: http_body::Body<Error = BodyError>> http_body::Body for AsBytes<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let polled = self.project().inner.poll_frame(cx);
        polled.map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

fn unwrap_full(mut full: Full<Bytes>) -> Bytes {
    match Pin::new(&mut full).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        _ => Bytes::new(),
    }
}

/// Gives `value` back as a `T` if that is its type.
pub(crate) fn downcast<T: 'static, V: 'static>(value: V) -> Result<T, V> {
    let mut slot = Some(value);
    let found = (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take);
    found.ok_or_else(|| slot.expect("only a successful downcast empties the slot"))
}
