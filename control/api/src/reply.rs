//! Responses. Every failure is a JSON object whose `error` names the cause.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use futures_util::stream::LocalBoxStream;
use http_body_util::{Either, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Bytes, Frame};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use serde_json::{Value, json};

pub const JSON: &str = "application/json";

pub type Events = LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>;
type Body = Either<Full<Bytes>, StreamBody<Events>>;
pub type Response = hyper::Response<Body>;

/// A request that ends before it reaches the overlay.
pub struct Rejection {
    status: StatusCode,
    cause: String,
    header: Option<(HeaderName, HeaderValue)>,
}

impl Rejection {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string(), header: None }
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    pub fn too_fast(key: &str, wait: Duration) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, format_args!("this source is over api.{key}"))
            .with(RETRY_AFTER, (wait.as_secs() + 1).into())
    }

    pub fn with(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    pub fn into_response(self) -> Response {
        let mut response = object(self.status, &json!({ "error": self.cause }));
        response.headers_mut().extend(self.header);
        response
    }
}

pub fn object(status: StatusCode, object: &Value) -> Response {
    whole(status, JSON, format!("{object}\n"))
}

pub fn whole(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    respond(status, kind, Either::Left(Full::new(body.into())))
}

pub fn stream(events: Events) -> Response {
    let body = Either::Right(StreamBody::new(events));
    let mut response = respond(StatusCode::OK, "text/event-stream", body);
    // Or nginx would hold the events back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

fn respond(status: StatusCode, kind: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    // Caches keep a 200, 404 or 410 unless told not to, and would then hide a revocation.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
