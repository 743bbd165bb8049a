//! HTML pages, and the fragments that scripts fetch to update them. They only read: every change goes through the
//! API. The one exception is the link to a preview, which stores a ticket.

mod admin;
mod assets;
mod changes;
mod console;
mod history;
mod home;
mod jobs;
mod lobby;
mod notifications;
mod previews;
mod repositories;
mod room;
mod schedules;
mod shell;
mod usage;
mod view;

use axum::routing::{MethodRouter, get};
pub use shell::render_error_pages;

use super::{Web, auth};

pub fn route_table() -> Vec<(&'static str, MethodRouter<Web>)> {
    vec![
        ("/", get(home::page)),
        ("/assets/{name}", get(assets::asset)),
        ("/auth/start", get(auth::start)),
        ("/auth/callback", get(auth::callback)),
        ("/new/session", get(lobby::new_session)),
        ("/new/room", get(lobby::new_room)),
        ("/new/job", get(jobs::form)),
        ("/new/repository", get(repositories::form)),
        ("/jobs", get(jobs::list)),
        ("/jobs/{id}", get(jobs::redirect_to_room)),
        ("/new/schedule", get(schedules::form)),
        ("/schedules", get(schedules::list)),
        ("/schedules/{id}", get(schedules::page)),
        ("/search", get(lobby::search)),
        ("/companions", get(lobby::companions)),
        ("/notifications", get(notifications::page)),
        ("/terminal", get(lobby::terminal)),
        ("/tokens", get(lobby::tokens)),
        ("/rooms/{id}", get(room::page)),
        ("/rooms/{id}/members", get(room::members)),
        ("/sessions/{id}/previews/{port}", get(previews::open)),
        ("/usage", get(usage::page)),
        ("/branches", get(admin::branches)),
        ("/admin/repositories", get(repositories::list)),
        ("/admin/repositories/{repository}", get(repositories::page)),
        ("/admin/roster", get(admin::roster)),
        ("/admin/audit", get(admin::audit)),
        ("/parts/jobs", get(jobs::table)),
        ("/parts/overview", get(shell::overview)),
        ("/parts/repositories/{repository}", get(repositories::status)),
        ("/parts/rooms/{id}/history", get(history::earlier)),
        ("/parts/rooms/{id}/later", get(history::later)),
        ("/parts/rooms/{id}/events", get(room::events)),
        ("/parts/sessions/{id}/changes", get(changes::list)),
        ("/parts/sessions/{id}/changes/file", get(changes::file)),
        ("/parts/turns/{id}", get(console::turn)),
    ]
}
