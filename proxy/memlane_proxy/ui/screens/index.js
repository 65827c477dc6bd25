// The screens, and who sees which.

import { Agenda } from "./agenda.js";
import { Audit } from "./audit.js";
import { Conversations } from "./conversations.js";
import { Cost } from "./cost.js";
import { Forgotten } from "./forgotten.js";
import { Import } from "./import.js";
import { Keys } from "./keys.js";
import { Lists } from "./lists.js";
import { Overview } from "./overview.js";
import { Playground } from "./playground.js";
import { Policies } from "./policies.js";
import { Profile } from "./profile.js";
import { Projects } from "./projects.js";
import { Queue } from "./queue.js";
import { Receipts } from "./receipts.js";
import { Search } from "./search.js";
import { Settings } from "./settings.js";
import { Shared } from "./shared.js";
import { Timeline } from "./timeline.js";
import { Users } from "./users.js";

export function screensFor({ link, user, role }) {
  const isAdmin = role === "admin";
  return {
    memory: {
      profile: Profile, lists: Lists, agenda: Agenda, conversations: Conversations, timeline: Timeline,
      projects: Projects, search: Search, forgotten: Forgotten,
      ...(!link && { import: Import, playground: Playground }),
      settings: Settings,
    },
    service: {
      ...(isAdmin && { overview: Overview, receipts: Receipts, cost: Cost }),
      ...(!user && { users: Users, policies: Policies, shared: Shared }),
      ...(isAdmin && { keys: Keys, queue: Queue, audit: Audit }),
    },
  };
}
