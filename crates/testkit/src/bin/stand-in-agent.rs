//! See [`tenon_testkit::stand_in`].

fn main() {
    tenon_testkit::stand_in::run();
}
