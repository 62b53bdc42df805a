//! Errors as statuses, with `{"error": "...", "code": "..."}` for a body.

use axum::{
    Json,
    extract::rejection::QueryRejection,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use chordial::{Error, ErrorKind, Version, failures};
use serde_json::{Value, json};

use crate::conditions::etag;

/// A request that has failed.
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    message: String,
    /// The version that the key has, where a condition was not met.
    current: Option<Version>,
    /// What the logs know it by.
    request: Option<String>,
}

impl Problem {
    /// With this status.
    pub fn new(status: StatusCode, message: impl ToString) -> Problem {
        let code = match status {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::PAYLOAD_TOO_LARGE | StatusCode::HTTP_VERSION_NOT_SUPPORTED => {
                ErrorKind::TooLarge.code()
            }
            _ if status.is_client_error() => ErrorKind::InvalidInput.code(),
            _ => ErrorKind::Unavailable.code(),
        };
        Problem { status, code, message: message.to_string(), current: None, request: None }
    }

    /// With the status 400.
    pub fn bad_request(message: impl ToString) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn body(&self) -> Value {
        let mut body = json!({ "error": self.message, "code": self.code });
        for (name, value) in [
            ("version", self.current.map(|version| version.to_string())),
            ("request", self.request.clone()),
        ] {
            if let Some(value) = value {
                body[name] = value.into();
            }
        }
        body
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        let status = match error.kind() {
            _ if matches!(error, Error::SnapshotGone) => StatusCode::GONE,
            ErrorKind::ConditionNotMet => StatusCode::PRECONDITION_FAILED,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::NoSuchPeer => StatusCode::NOT_FOUND,
            ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
            ErrorKind::Denied => StatusCode::FORBIDDEN,
            ErrorKind::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let current = if let Error::ConditionNotMet { current } = error { current } else { None };
        Problem {
            status,
            code: error.kind().code(),
            message: error.to_string(),
            current,
            request: failures::last(),
        }
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Problem {
        Problem::bad_request(rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]);
        let request = self.request.clone().map(|id| [("chordial-request", id)]);
        (self.status, challenge, self.current.map(etag), request, Json(self.body())).into_response()
    }
}
