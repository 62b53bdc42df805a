// Starts each part of the page.

import { assignColours } from "./colours.js";
import { startHealth } from "./health.js";
import { startKeyList } from "./key-list.js";
import { startLab } from "./lab.js";
import { startLabControls } from "./lab-controls.js";
import { startLogin } from "./login.js";
import { startMessageLog } from "./message-log.js";
import { startNotice } from "./notice.js";
import { startOverview } from "./overview.js";
import { startPeerActions } from "./peer-actions.js";
import { startPeerPanel } from "./peer-panel.js";
import { startPeerTable } from "./peer-table.js";
import { startRequestPanel } from "./request-panel.js";
import { startRingView } from "./ring-view.js";
import { startScriptPanel } from "./script-panel.js";
import { state, watch } from "./store.js";
import { startTabs } from "./tabs.js";

// Watchers run in this order, and the others use the colours.
watch(["ring"], () => assignColours(state.ring?.peers ?? []));
startTabs();
startHealth();
startNotice();
startRingView();
startPeerTable();
startPeerActions();
startPeerPanel();
startRequestPanel();
startKeyList();
startScriptPanel();
startLabControls();
startMessageLog();
startLab();
startOverview();
startLogin();
