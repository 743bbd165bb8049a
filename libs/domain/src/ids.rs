//! One type for each kind of id, so that they cannot be mixed up.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }

            /// Returns the first eight hex digits, for use in a readable name. They are neither unique nor secret.
            pub fn short(&self) -> String {
                hex::encode(&self.0.as_bytes()[..4])
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

id!(
    ArchiveId,
    AttachmentId,
    CallId,
    CheckupId,
    CompanionId,
    DispatchId,
    MessageId,
    PersonId,
    ProcessId,
    PullRequestId,
    PushId,
    QuestionId,
    RoomId,
    SandboxId,
    ScheduleId,
    SessionId,
    StreamId,
    TaskId,
    TokenId
);
