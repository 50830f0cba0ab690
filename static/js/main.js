import "./controls.js";
import { mountComponents } from "./components.js";
import { followChanges } from "./live.js";
import { keepTime } from "./times.js";

keepTime();
mountComponents();
followChanges();
