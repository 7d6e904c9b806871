//! From a request to its response.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use futures_util::TryFutureExt;
use serde_json::json;
use tenon_ops::{CONTROLLER_OUTDATED, CONTROLLER_STOPPED};
use tenon_tasks::invalid;
use tenon_types::{Code, Fault};

use crate::app::App;
use crate::guard::{Admission, HEADERS};
use crate::route::{Address, Fields, Route};
use crate::show::frame;
use crate::{action, live, pages};

/// Twice the longest text, with each byte escaped.
const FORM_LIMIT: usize = 6 * tenon_tasks::TEXT_LIMIT;

const UNAVAILABLE: [Code; 3] = [Code::CONTROLLER_UNAVAILABLE, CONTROLLER_OUTDATED, CONTROLLER_STOPPED];

const ASSETS: [(&str, &str, &str); 3] = [
    ("tenon.css", "text/css; charset=utf-8", include_str!("../assets/tenon.css")),
    ("tenon.js", "text/javascript; charset=utf-8", include_str!("../assets/tenon.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

pub async fn respond(State(app): State<Arc<App>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let mut response = match app.guard.admit(&request) {
        Admission::Inside(path) => inside(app, &request, path, body).await,
        Admission::Arriving => {
            let base = app.guard.base.as_str();
            let cookie = [(SET_COOKIE, app.guard.cookie())];
            // After a link on another site, a redirect would still be that site's, and lack the cookie.
            if request.headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site") {
                (cookie, [("refresh", format!("0; url={base}"))], Html(frame::bare("Opening…")))
                    .into_response()
            } else {
                (cookie, Redirect::to(base)).into_response()
            }
        }
        Admission::Refused(status, why) => (status, Html(frame::bare(why))).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn inside(app: Arc<App>, request: &Parts, path: &str, body: Body) -> Response {
    if let Some((_, kind, text)) = ASSETS.into_iter().find(|(name, ..)| *name == path) {
        // The base is another at each start.
        return ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "private, max-age=86400")], text).into_response();
    }
    let Some(route) = Route::parse(path) else {
        let fault = Fault::new(Code::NOT_FOUND, "There is no such page").hint("Check the address.");
        return failure(&app, &fault);
    };
    let query = Fields::parse(request.uri.query().unwrap_or_default().as_bytes());
    let address = Address { route, path: path.into(), query };
    let accepts = |kind: &str| request.headers.get(ACCEPT).is_some_and(|wanted| wanted == kind);
    match request.method {
        Method::GET if accepts("text/event-stream") => live::stream(app, address),
        Method::GET | Method::HEAD => {
            match app.start_controller(&address.route).and_then(|()| pages::render(&app, &address)).await {
                Ok(page) => {
                    Html(frame::document(&app.guard.base, &page, live::is_live(&address))).into_response()
                }
                Err(fault) => failure(&app, &fault),
            }
        }
        Method::POST => {
            let done = match to_bytes(body, FORM_LIMIT).await {
                Ok(form) => action::perform(&app, &Fields::parse(&form)).await,
                Err(_) => invalid(
                    format!("The text is too long: a form may have {} KiB", FORM_LIMIT >> 10),
                    "Shorten it.",
                ),
            };
            let json = [(CONTENT_TYPE, "application/json")];
            match (done, accepts("application/json")) {
                (Ok(next), true) => (json, json!({"next": next}).to_string()).into_response(),
                (Err(fault), true) => {
                    (status(&fault), json, json!({"error": fault}).to_string()).into_response()
                }
                (Ok(next), false) => {
                    let next = next.unwrap_or_else(|| path.into());
                    Redirect::to(&format!("{}{next}", app.guard.base)).into_response()
                }
                (Err(fault), false) => failure(&app, &fault),
            }
        }
        _ => (StatusCode::METHOD_NOT_ALLOWED, [("allow", "GET, HEAD, POST")]).into_response(),
    }
}

fn failure(app: &App, fault: &Fault) -> Response {
    let status = status(fault);
    let heading = if status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
    (status, Html(frame::document(&app.guard.base, &pages::failure(heading, fault), false))).into_response()
}

fn status(fault: &Fault) -> StatusCode {
    match &fault.code {
        code if [Code::NOT_FOUND, Code::SESSION_NOT_FOUND].contains(code) => StatusCode::NOT_FOUND,
        code if [Code::INVALID_INPUT, Code::INVALID_CURSOR, Code::UNKNOWN_OPERATION].contains(code) => {
            StatusCode::BAD_REQUEST
        }
        code if *code == Code::INTERNAL_ERROR => StatusCode::INTERNAL_SERVER_ERROR,
        code if UNAVAILABLE.contains(code) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    }
}
