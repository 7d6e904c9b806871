//! The pages. Each asks for what it shows, and holds nothing.

mod delivery;
mod item;
mod lanes;
mod leader;
mod new;
mod run;
mod sessions;
mod steps;
mod talk;
mod task;
mod tasks;
mod top;

use maud::html;
use tenon_types::Fault;

use crate::app::App;
use crate::route::{Address, Route};
use crate::show::frame::HtmlPage;
use crate::{Result, show};

pub async fn render(app: &App, address: &Address) -> Result<HtmlPage> {
    match &address.route {
        Route::Tasks => tasks::page(app, address).await,
        Route::NewTask => new::page(app, address).await,
        Route::Task(id) => task::page(app, address, *id).await,
        Route::Leader(id) => leader::page(app, address, *id).await,
        Route::Delivery(id) => delivery::page(app, address, *id).await,
        Route::Item(id) => item::page(app, address, *id).await,
        Route::Run(id) | Route::RunDiff(id) => run::page(app, address, *id).await,
        Route::Sessions => sessions::list(app, address).await,
        Route::Session(id) => sessions::one(app, address, id).await,
    }
}

pub fn failure(heading: &str, fault: &Fault) -> HtmlPage {
    let body = html! {
        .narrow {
            h1 { (heading) }
            (show::fault(fault))
            p { a.button href="./" { "Back to the tasks" } }
        }
    };
    HtmlPage::new(heading, body)
}
