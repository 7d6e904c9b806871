//! `tenon web`, over HTTP.

mod access;
mod delivery;
mod live;

use serde_json::Value;
use tenon_testkit::Web;

use crate::world::World;

fn serve(world: &World) -> Web {
    Web::start(&mut world.command(&[]))
}

#[track_caller]
fn page(web: &Web, path: &str) -> String {
    let response = web.get(path);
    assert_eq!(response.status, 200, "{}", response.body);
    response.body
}

/// Sends the form of a page that has this operation, with its hidden fields and what is typed.
#[track_caller]
fn submit(web: &Web, path: &str, operation: &str, typed: &[(&str, &str)]) -> Value {
    let page = page(web, path);
    let start = format!(r#"name="op" value="{operation}">"#);
    let (_, rest) = page.split_once(&start).unwrap_or_else(|| panic!("no form for {operation}: {page}"));
    let hidden = rest.split("</form>").next().unwrap().split(r#"<input type="hidden" name=""#).skip(1);
    let hidden = hidden.map(|field| field.split('"').collect::<Vec<_>>()).map(|parts| (parts[0], parts[2]));
    web.post(operation, &hidden.chain(typed.iter().copied()).collect::<Vec<_>>())
}

/// The same for a form that must go through.
#[track_caller]
fn press(web: &Web, path: &str, operation: &str, typed: &[(&str, &str)]) {
    let answer = submit(web, path, operation, typed);
    assert!(answer.get("error").is_none(), "{answer}");
}
